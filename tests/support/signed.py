"""Signatures for the made-up apps of `marked`, in which a shape or a topic is an offset of the states."""

from dataclasses import replace
from functools import cache

from latentwatch.prompts import Request
from latentwatch.signatures.examples import Example
from latentwatch.signatures.fitting import example_state, fit_signatures
from tests.support.marked import requests
from tests.support.synthetic import LAYOUT, STREAM

SHAPES, TOPICS = ("encoded", "flooded"), ("law", "maths", "sport")


def labelled(count=1200):
    """Gives examples, and their observations, inside other apps than those that are watched."""
    examples, observations = [], []
    for seed, app in enumerate("abcdefgh", 100):
        for seen in requests(count // 8, seed, *((0.1, app, name) for name in (*SHAPES, *TOPICS)), apps=[app]):
            name = seen.request_id.partition("-")[0]
            prompt = [{"role": "system", "content": app}, {"role": "user", "content": seen.request_id}]
            examples.append(Example("" if name == app else name, name in SHAPES, Request(prompt)))
            observations.append(seen)
    return examples, observations


@cache
def signatures():
    examples, observations = labelled()
    return fit_signatures(STREAM, LAYOUT, examples, list(map(example_state, observations)))


def with_every(step, healthy, odd):
    """Puts one of the odd requests in the place of every so many healthy ones."""
    odd = iter(odd)
    return [
        replace(next(odd), time=seen.time) if place % step == step - 1 else seen for place, seen in enumerate(healthy)
    ]
