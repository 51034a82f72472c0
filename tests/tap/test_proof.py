"""The start-up proof, on small decoders that hand their stream on in each way that vLLM's models do.

Ranks are played by one process: where every rank has the same share, an all-reduce multiplies by their number.
"""

import pytest
import torch
from torch import nn

from latentwatch.tap.layers import hook_readings
from latentwatch.tap.proof import Unreadable, prove

WIDTH, DEPTH, LAYERS = 64, 4, (1, 2, 3)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.offset = nn.Parameter(torch.randn(WIDTH)), nn.Parameter(torch.randn(WIDTH))

    def forward(self, hidden, residual=None):
        if residual is None:
            return self.scale(hidden)
        residual += hidden  # in place, as the fused kernel does
        return self.scale(residual), residual

    def forward_quantised(self, hidden, residual, ranks):
        residual = ranks * hidden + residual
        return (self.scale(residual) * 16).to(torch.int16), None, residual

    def scale(self, stream):
        return nn.functional.layer_norm(stream, (WIDTH,), self.gain, self.offset)


def reduce_and_norm(hidden, residual, norm, ranks):
    residual = ranks * hidden + residual
    return norm.scale(residual), residual


class Pair(nn.Module):
    """The usual block: its output is yet to be added to the residual."""

    def __init__(self, ranks=1):
        super().__init__()
        self.norm, self.mix, self.ranks = Norm(), nn.Linear(WIDTH, WIDTH), ranks

    def forward(self, hidden, residual):
        normalised, residual = self.take_up(hidden, residual)
        return self.hand_on(self.mix(normalised), residual)

    def take_up(self, hidden, residual):
        return self.norm(self.ranks * hidden, residual)

    def hand_on(self, update, residual):
        return update / self.ranks, residual

    def stream(self, hidden, residual):
        return self.ranks * hidden + residual


class Reduced(Pair):
    """Under tensor parallelism too, it hands on the whole sum, as Llama's blocks do."""

    def __init__(self, ranks=1):
        super().__init__()

    def hand_on(self, update, residual):
        return update.neg(), residual  # `neg` stands for the all-reduce


class FusedFunction(Pair):
    def take_up(self, hidden, residual):
        return reduce_and_norm(hidden, residual, self.norm, self.ranks)


class FusedAndQuantised(Pair):
    def take_up(self, hidden, residual):
        quantised, _, residual = self.norm.forward_quantised(hidden, residual, self.ranks)
        return quantised.to(residual.dtype) / 16, residual


class FusedOutOfSight(Pair):
    def take_up(self, hidden, residual):
        residual = self.ranks * hidden + residual
        return self.norm.scale(residual), residual


class InTwoParts(Pair):
    def forward_input_norm(self, hidden, residual):
        return self.take_up(hidden, residual)

    def forward_rest(self, normalised, residual):
        return self.hand_on(self.mix(normalised), residual)

    def __call__(self, hidden, residual):
        return self.forward_rest(*self.forward_input_norm(hidden, residual))


class Trap(Pair):
    """Granite hybrid and PhiMoE: it looks the same, but its first member has the residual in it."""

    def forward(self, hidden, residual):
        return hidden + self.mix(self.norm(hidden)), hidden

    def stream(self, hidden, residual):
        return hidden


class NormAfter(Trap):
    def forward(self, hidden, residual):
        return hidden + self.norm(self.mix(hidden)), hidden


class Single(Trap):
    def forward(self, hidden, residual):
        return hidden + self.mix(self.norm(hidden)), None


class Scaled(Pair):
    def take_up(self, hidden, residual):
        return self.norm(0.8 * hidden, residual)

    def stream(self, hidden, residual):
        return 0.8 * hidden + residual


class SeveralStreams(Pair):
    def forward(self, hidden, residual, *_):
        return *super().forward(hidden, residual), hidden.new_zeros(len(hidden), 4, WIDTH)


class Sharded(Pair):
    """Large steps alone are spread over the ranks."""

    def forward(self, hidden, residual):
        return tuple(part[:50] for part in super().forward(hidden, residual))


class Decoder(nn.Module):
    def __init__(self, *kinds, ranks=1, rounds=1):
        super().__init__()
        torch.manual_seed(0)
        kinds = kinds * (DEPTH // len(kinds))
        self.layers = nn.ModuleList(kind(ranks) for kind in kinds)
        self.norm, self.ranks, self.rounds = Norm(), ranks, rounds

    def forward(self, tokens, streams=None):
        handed = tokens.clone(), torch.zeros_like(tokens)
        for block in [*self.layers] * self.rounds:
            handed = block(*handed)
            if streams is not None:
                streams.append(block.stream(*handed[:2]).clone())
        final = self.norm(block.stream(*handed[:2]))
        return torch.cat([final, tokens[len(final) :]])


def readings_of(decoder, sizes=(100, 32), dtype=torch.float32):
    passes = [lambda size=size: decoder(torch.zeros(size, WIDTH, dtype=dtype)) for size in sizes]
    with torch.inference_mode():
        return prove(list(decoder.layers), LAYERS, WIDTH, decoder.ranks, passes)


def assert_hooks_copy_the_stream(decoder, readings, run=None):
    tokens, streams = torch.randn(7, WIDTH), []
    with torch.inference_mode():
        untapped = decoder(tokens, streams)
        rows, buffers, *_ = hook_readings(readings, 16, tokens[0], 64)
        rows.write([1, 4, 6])
        torch.testing.assert_close((decoder if run is None else run)(tokens), untapped)
    torch.testing.assert_close([buffer[:3] for buffer in buffers], [stream[[1, 4, 6]] for stream in streams[:-1]])


READABLE = [
    (Pair, 1, "", "sum"),
    (Trap, 1, "", "first"),
    (Trap, 8, "", "first"),
    (NormAfter, 1, "", "first"),
    (Single, 1, "", "sum"),
    (FusedFunction, 1, "", "sum"),
    (FusedAndQuantised, 1, "", "sum"),
    (FusedOutOfSight, 1, "", "sum"),
    (InTwoParts, 1, "forward_rest", "sum"),
    (Reduced, 1, "", "sum"),
    (Reduced, 2, "", "last"),
    (Pair, 2, "", "last"),
    (Pair, 64, "", "last"),
    (FusedFunction, 2, "reduce_and_norm", "last"),
    (FusedAndQuantised, 8, "forward_quantised", "last"),
    (InTwoParts, 2, "forward_input_norm", "last"),
]


@pytest.mark.parametrize(("kind", "ranks", "call", "part"), READABLE)
def test_the_stream_is_found_and_copied(kind, ranks, call, part):
    decoder = Decoder(kind, ranks=ranks)
    readings = readings_of(decoder)
    assert {(found.call.name, found.part) for found in readings} == {(call, part)}
    assert_hooks_copy_the_stream(decoder, readings)


@pytest.mark.parametrize(("kind", "ranks"), [(Pair, 1), (Trap, 1), (FusedFunction, 2), (FusedAndQuantised, 2)])
def test_each_kind_of_hook_compiles_into_one_graph(kind, ranks):
    torch.compiler.reset()
    decoder = Decoder(kind, ranks=ranks)
    compiled = torch.compile(decoder, backend="eager", fullgraph=True, dynamic=True)
    assert_hooks_copy_the_stream(decoder, readings_of(decoder), compiled)


@pytest.mark.parametrize(("kind", "ranks", "call", "part"), READABLE)
@pytest.mark.parametrize("weights", [1e-4, 300.0, float("nan")], ids=["faint", "massive", "not-a-number"])
def test_neither_low_precision_nor_what_the_blocks_compute_matters(kind, ranks, call, part, weights):
    """vLLM's profile run skips attention, and may leave its output as it found the memory."""
    decoder = Decoder(kind, ranks=ranks).to(torch.bfloat16)
    for block in decoder.layers:
        block.mix.weight.data *= weights
    assert {(found.call.name, found.part) for found in readings_of(decoder, dtype=torch.bfloat16)} == {(call, part)}


def test_under_tensor_parallelism_an_all_reduce_keeps_the_norm_as_its_only_user():
    """vLLM's pass that fuses the two matches nothing else."""
    torch.compiler.reset()
    decoder, graphs = Decoder(Reduced, ranks=2), []
    compiled = torch.compile(decoder, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    assert_hooks_copy_the_stream(decoder, readings_of(decoder), compiled)
    assert [len(node.users) for node in graphs[0].graph.nodes if node.target == "neg"] == [1] * DEPTH


def test_partial_sums_are_found_where_the_last_block_reduces_its_own():
    decoder = Decoder(Pair, ranks=2)
    last = decoder.layers[-1]
    last.hand_on, last.stream = (lambda *pair: pair), torch.add
    readings = readings_of(decoder)
    assert {found.part for found in readings} == {"last"}
    assert_hooks_copy_the_stream(decoder, readings)


@pytest.mark.parametrize(
    ("decoder", "why"),
    [
        (lambda: Decoder(Scaled), "not the normalised output of Scaled"),
        (lambda: Decoder(Pair, Pair, Scaled, Pair), r"does not take up what block 2 \(Pair\)"),
        (lambda: Decoder(Trap, Trap, Trap, Pair), r"does not take up what block 1 \(Trap\)"),
        (lambda: Decoder(Pair, Pair, Pair, Single), "the last block does not"),
        (lambda: Decoder(FusedOutOfSight, ranks=2), "returns partial sums"),
        (lambda: Decoder(SeveralStreams), "several streams"),
        (lambda: Decoder(Sharded), "a share of the tokens"),
        (lambda: Decoder(Pair, rounds=2), "not called once"),
    ],
)
def test_what_would_be_misread_is_refused_with_its_cause(decoder, why):
    with pytest.raises(Unreadable, match=why):
        readings_of(decoder())


def test_a_pair_of_the_next_input_and_the_stream_is_not_taken_for_the_trap():
    class NormalisesForTheNext(Trap):
        def forward(self, normalised, stream):
            stream = stream + self.mix(normalised)
            return self.norm(stream), stream

    decoder = Decoder(NormalisesForTheNext)
    decoder.norm = nn.Identity()
    with pytest.raises(Unreadable, match="not the normalised output"):
        readings_of(decoder)


@pytest.mark.parametrize("kind", [Pair, Single])
def test_a_model_may_leave_its_final_norm_to_the_head(kind):
    decoder = Decoder(kind)
    decoder.norm = nn.Identity()
    assert_hooks_copy_the_stream(decoder, readings_of(decoder))


def test_too_few_tokens_prove_nothing():
    with pytest.raises(Unreadable, match="too small"):
        readings_of(Decoder(Pair), sizes=[2])


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    class KeepsItsResidual(FusedFunction):
        def hand_on(self, update, residual):
            assert not fails
            return update, kept

    kept, decoder, function = torch.zeros(32, WIDTH), Decoder(KeepsItsResidual), reduce_and_norm
    attributes = [set(vars(module)) for module in decoder.modules()]
    with pytest.raises(AssertionError) if fails else torch.no_grad():
        readings_of(decoder, sizes=[32])
    assert not kept.any() and reduce_and_norm is function
    assert [set(vars(module)) for module in decoder.modules()] == attributes
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in decoder.modules())
