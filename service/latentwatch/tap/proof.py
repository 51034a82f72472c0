"""Finds where a model's residual stream can be read, by experiment.

What a block returns does not say. Most return a pair that adds up to the stream. In some the first of the pair is the
stream already, and in some it is one rank's share of a sum that the next block completes. So, in a forward pass whose
result nobody needs, the blocks' outputs are replaced by noise, and what the model makes of that noise shows which.
Noise tells the cases far apart whatever the weights are, and however small a block's own contribution is.

1. The model's output must be the normalised stream of its last block. That settles how a pair is meant.
2. The block after each watched one must be seen to take up that very stream.
3. The stream is read from the block's output, or where that is partial, from the call that completes it. With tensor
   parallelism that call is preferred anyway: vLLM fuses an all-reduce with the next norm only if nothing else uses it.
"""

from __future__ import annotations

import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch

from latentwatch.tap.layers import Call, Reading, as_stream, members, streams

ROWS = 32  # tokens that carry the noise
FEWEST_ROWS = 8  # fewer could correlate by chance
AGREEMENT = 0.999  # squared correlation. bfloat16 leaves 0.9999, and a wrong reading about 0.5


class Unreadable(Exception):
    """The model's stream is not where the tap could read it. The message says what was found."""


class Output(NamedTuple):
    """What a block handed on."""

    call: Call
    tokens: set[int]  # the lengths of its streams
    noise: list[torch.Tensor]  # what took the place of their first rows


def prove(
    blocks: Sequence[torch.nn.Module],
    layers: Sequence[int],
    width: int,
    ranks: int,
    passes: Sequence[Callable[[], torch.Tensor]],
) -> list[Reading]:
    """Gives each layer's reading, or raises `Unreadable`. Layer n is the output of block n, counted from 1.

    A pass runs the model uncompiled, on `ranks` tensor-parallel ranks at once, and gives its final states. A reading
    must hold in each, and all are run whatever the first shows. The model is left as it was.
    """
    trials = [Trial(blocks, layers, width, ranks).run(forward) for forward in passes]
    readings = []
    for layer in layers:
        first, *others = (trial.readings(layer) for trial in trials)
        if not (common := [reading for reading in first if all(reading in other for other in others)]):
            raise Unreadable(f"the stream of block {layer} is in different places in small and large steps")
        readings.append(common[-1])  # of nested calls, the outermost
    return readings


class Trial:
    """One forward pass with noise in the place of some blocks' outputs."""

    def __init__(self, blocks: Sequence[torch.nn.Module], layers: Sequence[int], width: int, ranks: int) -> None:
        self._blocks, self._layers, self._width, self._ranks = blocks, layers, width, ranks
        self._generator = torch.Generator().manual_seed(0)  # so that every rank has the same noise
        self._outputs: dict[int, Output] = {}
        self._calls: Counter[Call] = Counter()
        self._seen: dict[int, list[torch.Tensor]] = defaultdict(list)  # in the block after each layer
        self._last_members: dict[int, list[tuple[Call, torch.Tensor, int]]] = defaultdict(list)
        self._final, self._tokens = torch.empty(0), 0

    def run(self, forward: Callable[[], torch.Tensor]) -> Trial:
        with ExitStack() as undo:
            for layer in self._layers:
                following = self._blocks[layer]
                for call in _inner_calls(following):
                    undo.callback(call.intercept(partial(self._see_result, layer, call)))
                for child in following.children():
                    hook = child.register_forward_pre_hook(partial(self._see_arguments, layer), with_kwargs=True)
                    undo.callback(hook.remove)
            for layer in {*self._layers, len(self._blocks)}:
                for call in _entries(self._blocks[layer - 1]):
                    undo.callback(call.intercept(partial(self._replace, layer, call)))
            final = forward()
        self._final, self._tokens = _sample(final), len(final)
        return self

    def readings(self, layer: int) -> list[Reading]:
        """Gives every reading that equals the layer's stream, the best last."""
        adds_pairs = self._adds_pairs()
        call, _, noise = self._output(layer)
        if len(noise) == 1:
            return [Reading(call)]
        name, (first, second) = type(self._blocks[layer - 1]).__name__, noise
        if len(self._output(len(self._blocks)).noise) == 1:
            raise Unreadable(f"block {layer} ({name}) returns a pair, and the last block does not")
        stream = first + second if adds_pairs else first
        if self._is_taken_up(layer, stream):
            later = self._calls_that_return(layer, stream) if adds_pairs and self._ranks > 1 else ()
            return [Reading(call, "sum" if adds_pairs else "first"), *(Reading(each, "last") for each in later)]
        stream = self._ranks * first + second
        if adds_pairs and self._is_taken_up(layer, stream):
            if found := [Reading(call, "last") for call in self._calls_that_return(layer, stream)]:
                return found
            raise Unreadable(f"{name} returns partial sums, and no call in the next block returns the whole")
        raise Unreadable(f"the next block does not take up what block {layer} ({name}) returns")

    def _adds_pairs(self) -> bool:
        """Tells from the model's output whether a pair's members are added, or the first is the stream.

        A few models leave their final norm to the head. The first of a pair must be normalised all the same: if it
        came out unchanged, it might be the next block's input, normalised already.
        """
        first, *rest = self._output(len(self._blocks)).noise
        if _follows(self._final, _normalised(first)) or (not rest and _follows(self._final, first)):
            return False
        sums = [share * first + second for second in rest for share in {1, self._ranks}]
        if any(_follows(self._final, total) or _follows(self._final, _normalised(total)) for total in sums):
            return True
        raise Unreadable(f"the model's output is not the normalised output of {type(self._blocks[-1]).__name__}")

    def _output(self, layer: int) -> Output:
        output, block = self._outputs.get(layer), f"block {layer} ({type(self._blocks[layer - 1]).__name__})"
        if output is None or self._calls[output.call] != 1:
            raise Unreadable(f"{block} is not called once in a step")
        if not output.noise:
            raise Unreadable(f"{block} hands on several streams, or something other than a stream")
        if output.tokens != {self._tokens}:
            raise Unreadable(f"{block} returns only a share of the tokens")
        if self._tokens < FEWEST_ROWS:
            raise Unreadable(f"a step of {self._tokens} tokens is too small to show it")
        return output

    def _is_taken_up(self, layer: int, stream: torch.Tensor) -> bool:
        normalised = _normalised(stream)
        return any(_follows(seen, stream) or _follows(seen, normalised) for seen in self._seen[layer])

    def _calls_that_return(self, layer: int, stream: torch.Tensor) -> Iterator[Call]:
        results = self._last_members[layer]
        times = Counter(call for call, _, _ in results)
        for call, member, tokens in results:
            if times[call] == 1 and tokens == self._tokens and (member - stream).norm() < 0.02 * stream.norm():
                yield call

    def _replace(self, layer: int, call: Call, _: Any, result: Any) -> Any:
        """Puts noise in copies of the streams: a tensor that a block returns may be one that the model keeps."""
        self._calls[call] += 1
        found = streams(result, self._width)
        output = self._outputs[layer] = Output(call, {len(stream) for stream in found}, [])
        if not found:
            return result
        sizes = torch.linspace(0.5, 2, ROWS)[:, None]  # so that a normalised stream differs from the stream
        replaced = []
        for member in members(result):
            if as_stream(member, self._width) is not None:
                member = member.clone()
                rows = (member[0] if member.ndim == 3 else member)[:ROWS]
                noise = torch.randn(ROWS, self._width, generator=self._generator)
                noise = (noise - noise.mean(1, keepdim=True)) * sizes  # centred, so that LayerNorm acts as RMSNorm
                rows.copy_(noise[: len(rows)] / (1 if output.noise else self._ranks))  # a share, should it be partial
                output.noise.append(_sample(rows))
            replaced.append(member)
        return type(result)(replaced) if isinstance(result, tuple | list) else replaced[0]

    def _see_result(self, layer: int, call: Call, _: Any, result: Any) -> Any:
        found = [as_stream(member, self._width) for member in members(result)]
        self._seen[layer] += [_sample(stream) for stream in found if stream is not None]
        if len(found) > 1 and found[-1] is not None:
            self._last_members[layer].append((call, self._seen[layer][-1], len(found[-1])))
        return result

    def _see_arguments(self, layer: int, _: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        """A block that normalises after its attention shows the stream only as that attention's argument."""
        found = [as_stream(given, self._width) for given in (*arguments, *keywords.values())]
        if len(given := [stream for stream in found if stream is not None]) == 1:
            self._seen[layer].append(_sample(given[0]))


def _entries(block: torch.nn.Module) -> list[Call]:
    """Lists the ways to run a block. Some models run it in parts, and the last part gives its output."""
    return [Call(block), *(Call(block, name) for name in _methods(block) if name.startswith("forward_"))]


def _inner_calls(block: torch.nn.Module) -> Iterator[Call]:
    """Lists the calls in which a block may normalise its input. Fused kernels often go round the norm's own module."""
    yield from (Call(block, name) for name in _methods(block) if "norm" in name)
    namespaces = {sys.modules.get(kind.__module__) for kind in type(block).__mro__} - {None}
    functions = [
        (name, namespace)
        for namespace in sorted(namespaces, key=repr)
        for name, value in vars(namespace).items()
        if "norm" in name and inspect.isfunction(value)
    ]
    for norm in (module for module in block.modules() if "norm" in type(module).__name__.lower()):
        yield Call(norm)
        yield from (Call(norm, name) for name in _methods(norm) if name.startswith("forward_"))
        yield from (Call(norm, name, namespace) for name, namespace in functions)


def _methods(module: torch.nn.Module) -> list[str]:
    kind = type(module)
    return [name for name in dir(kind) if inspect.isfunction(inspect.getattr_static(kind, name))]


def _sample(stream: torch.Tensor) -> torch.Tensor:
    return stream[:ROWS].detach().to("cpu", torch.float32, copy=True)


def _normalised(stream: torch.Tensor) -> torch.Tensor:
    return stream / stream.norm(dim=1, keepdim=True)


def _follows(seen: torch.Tensor, stream: torch.Tensor) -> bool:
    """Tells whether `seen` is the stream, but for a gain and an offset in each feature, as a norm's weights give."""
    if seen.shape != stream.shape:
        return False
    seen, stream = seen - seen.mean(0), stream - stream.mean(0)
    agreement = (seen * stream).sum(0).square() / (seen.square().sum(0) * stream.square().sum(0))
    return bool(agreement.nan_to_num(0.0, 0.0).median() > AGREEMENT)
