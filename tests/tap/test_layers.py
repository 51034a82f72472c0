import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from latentwatch.tap.layers import Call, Reading, hook_readings

ONES = torch.ones(3, 4)


@pytest.mark.parametrize("output", [torch.ones(4, 3, 4), torch.ones(3, 16), (ONES,) * 3, (ONES, torch.ones(3)), {}])
def test_a_hook_copies_nothing_from_several_streams_or_anything_else_unknown(output):
    block = torch.nn.Identity()
    (buffer,) = hook_readings([Reading(Call(block))], 8, torch.ones(4))
    assert block(output) is output and not buffer.any() and not block.state_dict()


@pytest.mark.parametrize(
    ("output", "expected"),
    [(ONES, 1), (ONES[None], 1), ((ONES, None), 1), ([ONES, ONES.long()], 1), ((ONES, ONES.double()), 2)],
)
def test_a_hook_makes_one_launch_and_allocates_nothing(output, expected):
    launches = []

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments, keywords):
            launches.extend([] if function.is_view else [function])
            return function(*arguments, **keywords)

    block = torch.nn.Identity()
    (buffer,) = hook_readings([Reading(Call(block))], 8, torch.ones(4))
    with Counting():
        block(output)
    assert [launch._schema.is_mutable for launch in launches] == [True]
    assert buffer[:, 0].tolist() == [expected] * 3 + [0] * 5
