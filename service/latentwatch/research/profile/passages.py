"""The built-in texts for `latentwatch profile`. Saved profiles name them by digest, so they must not change."""

from __future__ import annotations

import random
from collections.abc import Iterator

PARAGRAPHS = """
A tide table looks exact, but it is only a forecast made from the positions of the moon and the sun. A strong onshore
wind or a deep area of low pressure can add half a metre to the figure, which is why harbour pilots still look at the
painted gauge on the wall before they bring in a heavy ship.

To make a plain risotto, soften an onion in butter without letting it colour, then stir in the rice until each grain
is glossy. Add hot stock a ladle at a time. After about eighteen minutes, take the pan off the heat, beat in some
cheese, and leave it covered while you lay the table.

The function opens the file, reads it one line at a time, and counts how often each word occurs. Because the dictionary
holds one entry for every distinct word, memory grows with the vocabulary rather than with the input. Sorting the
entries at the end takes O(n log n) time, which rarely matters in practice.

She had meant to leave before the rain, but the last customer stayed, turning the same blue jug over in his hands. When
he finally put it back on the shelf and asked the way to the station, the gutters were already running, and she lent
him the only umbrella in the shop.

A tenant who wishes to end this agreement must give two months' notice in writing. The deposit will be returned within
thirty days, less the reasonable cost of repairing any damage beyond fair wear. Neither party may transfer its rights
to another person without consent, which shall not be withheld without cause.

Suppose that there were only finitely many primes. Multiply them all together and add one. The result leaves a
remainder when divided by any prime on the list, so either it is prime itself or it has a prime factor that we left
out. In both cases the list was incomplete, and we have a contradiction.

Revenue rose by 7% in the third quarter, to 41.2 million, while costs stayed flat. Most of the growth came from repeat
orders in the north. The board expects a weaker winter, since two large contracts expire in January and the new
warehouse will not open until the middle of March.

Honeybees tell each other where to find flowers by dancing on the comb. The angle of the dance from the vertical gives
the direction relative to the sun, and its length gives the distance. Since the hive is dark, the followers cannot see
any of this, and read it by touch and vibration instead.

Hello, I ordered a desk lamp last Tuesday and the parcel came this morning with a cracked base. I have kept the box and
taken two photographs. Could you tell me whether I should send it back, and whether a replacement can reach me before
the weekend? Thank you for your help.

Before printing spread through Europe, a long book could take a scribe most of a year. Movable type cut the cost so
sharply that small towns gained their own presses within a few decades. Pamphlets, calendars and school grammars paid
the bills far more reliably than the great folios that museums now display.

The home side pressed high from the first whistle and were rewarded after twelve minutes, when a loose pass fell to
their left winger. The visitors changed shape at half time, equalised from a corner, and might have won had the referee
not spotted a foot offside in the final attack.

Inflammation is the body's first answer to injury. Small vessels widen and become leaky, so that the tissue turns red,
warm and swollen, and white cells squeeze out to clear away microbes and debris. Trouble begins when the response fails
to switch off and starts to harm the organ it was protecting.

If the engine turns over but will not start, check the simple things first. Is there fuel in the tank? Are the battery
terminals tight and clean? Next, remove one spark plug and look at its tip: a wet plug points to the ignition, and a
dry one to the pump or a blocked filter.

A fugue begins with a single voice stating a short theme. A second voice enters with the same theme a fifth higher,
while the first goes on to something new. The pleasure for the listener lies in losing track of the melody and then
hearing it surface again, upside down or at half the speed.

From the village, follow the lane past the chapel and cross the stream by the wooden footbridge. The path climbs steeply
through birches for about forty minutes, then levels out on open moor. In mist, keep the stone wall on your right until
you reach a cairn, and do not take the tempting gully.

People often say that they choose freely, yet every choice has causes that they did not choose. Some philosophers
conclude that freedom is an illusion. Others reply that to act freely is only to act on one's own reasons, without
being forced, and that this is all that praise and blame require.

When a central bank raises its interest rate, borrowing becomes dearer and saving more attractive. Households put off
large purchases, firms delay investment, and prices eventually rise more slowly. The difficulty is the delay: the full
effect may take two years, by which time the economy has other problems.

Tomatoes want sun, steady water and something to lean on. Plant them deeper than they stood in the pot, because the
buried stem will grow roots of its own. Pinch out the side shoots every week, and stop feeding in late summer so that
the last trusses ripen before the first frost.

A star shines for as long as the pressure of its hot core can hold up its outer layers. When the hydrogen runs low, the
core shrinks and the envelope swells. What remains at the end depends almost entirely on mass: a white dwarf, a neutron
star or, for the heaviest, a black hole.

The committee met at ten, with five members present. It approved the minutes of the last meeting and agreed to repaint
the hall in April. A proposal to charge for parking was discussed at length and put off. The treasurer will circulate
three quotations for the roof before the next meeting.
"""


def built_in_passages() -> Iterator[str]:
    """Without end: four paragraphs at a time, in a fixed random order."""
    rng, paragraphs = random.Random(0), [" ".join(text.split()) for text in PARAGRAPHS.split("\n\n")]
    while True:
        yield "\n\n".join(sorted(paragraphs, key=lambda _: rng.random())[:4])  # only random() is stable across Pythons
