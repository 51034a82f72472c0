"""Gives made-up requests their callers."""

import random
from dataclasses import replace

USUAL = {"acme": 50, "initech": 30, "umbrella": 15, "globex": 5}


def called(observations, name="", **culprits):
    """Requests whose ids begin with a keyword come from its value. `name` keeps ids apart from those of other calls."""
    chooser = random.Random(len(observations))

    def caller(seen):
        return culprits.get(seen.request_id.partition("-")[0]) or chooser.choices(list(USUAL), USUAL.values())[0]

    return [replace(seen, caller=caller(seen), request_id=seen.request_id + name) for seen in observations]
