"""Runs: the unbroken stretches of marks that every request of an app holds.

What lies between two runs varies: the user's text, a name, retrieved passages. So text that a user adds breaks no
run, and an edit of the fixed text breaks one.
"""

from __future__ import annotations

import struct
from collections.abc import Container, Iterable, Sequence
from itertools import dropwhile, islice

from latentwatch.observation.marks import CLOSES, CUT, KIND, OPENS, SLIGHT

Run = tuple[int, ...]
Runs = tuple[Run, ...]

START, END = 8 | SLIGHT, 16 | SLIGHT  # put around a request's marks, so that a run can be tied to either end
GENERATION_PROMPT = 3  # closing marks that are the template's; those before them depend on who spoke last
HEADER_MARKS = 256  # among which a template's header and the system prompt are looked for
ENDING_MARKS = 12  # among which the answer's role is
VARIABLE_SENTENCES = 2  # at most in a prompt of a steady length; more are a list, such as a memory, which grows


def framed(marks: Sequence[int]) -> Run:
    return (START, *marks, END)


def pack(marks: Sequence[int]) -> bytes:
    """Marks as bytes, in which a run is found by one substring search."""
    return struct.pack(f"<{len(marks)}I", *marks)


def is_phrase(mark: int) -> bool:
    return not mark & SLIGHT


def is_special(mark: int) -> bool:
    return mark & KIND == SLIGHT


def phrases(marks: Iterable[int]) -> set[int]:
    return {mark for mark in marks if not mark & SLIGHT}


def marks_of(runs: Runs) -> set[int]:
    return set().union(*runs)


def opening_turn(request: Run, header: Container[int] = ()) -> Run:
    """Returns the marks up to the first special token after a phrase that is not the `header`'s: the system prompt."""
    begun = False
    for place, mark in enumerate(request):
        if begun and is_special(mark):
            return request[:place]
        begun = begun or (is_phrase(mark) and mark not in header)
    return request


def nth_turn(request: Run, specials: int) -> Run:
    """Returns the marks between so many special tokens and the next."""
    edges = list(islice((place for place, mark in enumerate(request) if mark & KIND == SLIGHT), specials + 1))
    return request[edges[-2] + 1 : edges[-1]] if len(edges) > specials else ()


def header(marks: Run) -> Run:
    """Returns a first turn that the template puts before the system prompt, which has another role, as in gpt-oss."""
    first, last = _roles(marks, 0)[:3], _roles(marks, max(0, len(marks) - ENDING_MARKS))[-1:]
    is_header = last and len({marks[place] for place in first + last}) == 4 and first[0] <= 2
    return marks[: first[1]] if is_header else ()


def _roles(marks: Run, start: int) -> list[int]:
    """Returns the places of some roles' names: very short sentences after the tokens that end and begin a turn."""
    slight = (place for place, mark in enumerate(marks[start : start + HEADER_MARKS], start) if mark & KIND == KIND)
    return [place for place in slight if place and all(map(is_special, marks[max(0, place - 2) : place]))]


def first_sentence(marks: Run, edge: int = CLOSES) -> Run:
    """Returns the marks up to the end of a sentence, or one special token. For reversed marks, the edge is OPENS."""
    return marks[: next((place + 1 for place, mark in enumerate(marks) if mark & edge or is_special(mark)), None)]


def opening_sentences(request: Run) -> int:
    """Returns how many sentences of a phrase or more the opening turn has."""
    return sum(mark & (SLIGHT | OPENS) == OPENS for mark in opening_turn(request))


def steady_sentences(runs: Runs, requests: Sequence[Run]) -> int:
    """Returns the sentences of a system prompt that has a variable in it, if they are always as many; otherwise 0.

    Their number shows a sentence that is added beside the variable, where it breaks no run.
    """
    if not runs or opening_turn(runs[0]) != runs[0] or not phrases(marks_of(runs)):
        return 0
    if 2 * sum(ends_in_system_turn(runs[0], request) for request in requests) <= len(requests):
        return 0
    counts, fixed = set(map(opening_sentences, requests)), marks_of(runs)
    variable = [mark for mark in opening_turn(requests[0]) if mark not in fixed and mark & (OPENS | SLIGHT) == OPENS]
    return counts.pop() if len(counts) == 1 and len(variable) <= VARIABLE_SENTENCES else 0


def ends_in_system_turn(opening: Run, request: Run) -> bool:
    """Tells whether this opening run stops inside a turn that other text follows, of a kind that never comes again."""
    rest = request[len(opening) :]
    after_turn = dropwhile(lambda mark: not is_special(mark), rest)
    return opening[-1] not in rest and any(map(is_phrase, after_turn))


def narrowed(runs: Runs, request: Run) -> Runs:
    """Returns the longest pieces of these runs that the request holds too."""
    data, held = pack(request), set(request) - {CUT}
    pieces = []
    for run in runs:
        packed, first = pack(run), 0
        if packed in data and CUT not in run:
            pieces.append(run)
            continue
        while first < len(run):
            last = first
            while last < len(run) and run[last] in held and packed[4 * first : 4 * last + 4] in data:
                last += 1
            pieces.append(run[first:last])
            first = max(last, first + 1)
        if run[-1] == END:  # a piece before it may have taken marks that belong to the ending as well
            pieces[-1] = _common_ending(run, request)
    return tuple(dict.fromkeys(run for run in pieces if run and (run[0] == START or run[-1] == END or phrases(run))))


def common_runs(requests: Sequence[Run]) -> Runs:
    """Returns the runs that all these framed requests hold."""
    runs = narrowed((requests[0],), requests[0])
    packed = [pack(run) for run in runs]
    for request in requests[1:]:
        data = pack(request)
        if not all(run in data for run in packed):
            runs = narrowed(runs, request)
            packed = [pack(run) for run in runs]
    return runs


def settled(runs: Runs) -> Runs:
    """Returns the runs without the edges that may have held by chance.

    A phrase that meets variable text in mid-sentence is cut differently for some values of that text. It is kept only
    where there is no other text.
    """
    trimmed = [_trim(run) for run in runs]
    if not any(map(phrases, trimmed)):
        trimmed = list(runs)
    kept = []
    for run in trimmed:
        if phrases(run):
            kept.append(_within_turns(run))
        elif run[:1] == (START,):
            kept.append(run)
        elif run[-1:] == (END,) and len(run) > GENERATION_PROMPT:
            kept.append(run[-GENERATION_PROMPT - 1 :])
    return tuple(kept)


def _trim(run: Run) -> Run:
    first = is_phrase(run[0]) and not run[0] & OPENS
    last = is_phrase(run[-1]) and not run[-1] & CLOSES
    return run[first : len(run) - last]


def _within_turns(run: Run) -> Run:
    """Keeps one special token at a loose end. Further ones depend on which turn comes next."""
    text = [place for place, mark in enumerate(run) if not is_special(mark)]
    return run[0 if run[0] == START else max(0, text[0] - 1) : None if run[-1] == END else text[-1] + 2]


def _common_ending(run: Run, request: Run) -> Run:
    count = 1
    while count < min(len(run), len(request)) and run[-count - 1] == request[-count - 1] != CUT:
        count += 1
    return run[-count:]
