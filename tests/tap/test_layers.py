import pytest
import torch

from latentwatch.tap.layers import Call, Reading, hook_readings

ONES = torch.ones(3, 4)
PLACES = torch.arange(3.0)[:, None] * ONES


def hooked(rows, count=8):
    block = torch.nn.Identity()
    gathered = hook_readings([Reading(Call(block))], count, torch.ones(4), 4096)
    gathered.rows.write(rows)
    return block, gathered


@pytest.mark.parametrize("output", [torch.ones(4, 3, 4), torch.ones(3, 16), (ONES,) * 3, (ONES, torch.ones(3)), {}])
def test_a_hook_takes_nothing_from_several_streams_or_anything_else_unknown(output):
    block, (_, (buffer,), *_) = hooked([0])
    assert block(output) is output and not buffer.any() and not block.state_dict()


@pytest.mark.parametrize(
    ("output", "added"),
    [(PLACES, 0), (PLACES[None], 0), ((PLACES, None), 0), ([PLACES, ONES.long()], 0), ((PLACES, ONES.double()), 1)],
)
def test_a_hook_gathers_the_named_tokens(output, added):
    block, (_, (buffer,), *_) = hooked([2, 1])
    block(output)
    assert buffer[:2, 0].tolist() == [2 + added, 1 + added]


def test_one_compiled_graph_follows_the_table_through_steps_of_any_size():
    """A table that is left from a longer step, as in vLLM's dummy runs, must not reach beyond a shorter one."""
    graphs = []
    block, (rows, (buffer,), *_) = hooked([0], count=4)
    torch.compiler.reset()
    model = torch.compile(
        lambda stream: block(stream + 1), backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True
    )
    for tokens, named, expected in ((900, [7, 899], [7, 899]), (3, [7, 899], [2, 2]), (5, [1, 4], [1, 4])):
        rows.write(named)
        model(torch.arange(tokens)[:, None] * torch.ones(4) - 1)
        assert buffer[:2, 0].tolist() == expected
    assert len(graphs) == 1
