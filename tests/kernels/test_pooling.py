import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from latentwatch_kernels import checks
from latentwatch_kernels.pooling import kernel_for, reference
from latentwatch_kernels.pooling.plans import Sheet
from latentwatch_kernels.pooling.sizes import BLOCK, DIRECTIONS, LONGEST, PEAK, PLACE

WINDOWS = [1, 2, 5, 10, 10, 17, 31, LONGEST]


def assert_pooled(device, chunks):
    """Two prompts come in the same chunks, side by side in each step. One token of the second is not finite."""
    rng, position = np.random.default_rng(sum(chunks)), 0
    prompts, offsets = rng.normal(size=(2, sum(chunks), DIRECTIONS)).astype("f4"), rng.normal(size=DIRECTIONS)
    clean = prompts + offsets
    prompts[1, 0], clean[1, 0] = np.inf, 0
    means = [reference.running_means(one, WINDOWS) for one in clean]
    terms = torch.tensor(np.array([offsets, WINDOWS]), dtype=torch.float32, device=device)
    sheet = Sheet.for_plan(torch.zeros(2, 6, dtype=torch.int32, device=device), terms, 4, 16)
    for step, count in enumerate(chunks):
        blocks, known = -(-count // BLOCK), min(position, LONGEST)
        plan = [[one * count, count, known, 2 * one + step % 2, 2 * one + 1 - step % 2, one * blocks] for one in (0, 1)]
        sheet.plan.copy_(torch.tensor(plan))
        scores = torch.from_numpy(np.concatenate(prompts[:, position : position + count])).to(device)
        kernel_for(device)(scores, sheet, 2, blocks)
        expected = np.concatenate([reference.peaks(one[position : position + count]) for one in means])
        found = sheet.out[: 2 * blocks].cpu().numpy()
        np.testing.assert_allclose(found[:, PEAK], expected[:, PEAK], atol=1e-5)
        np.testing.assert_array_equal(found[:, PLACE], expected[:, PLACE])
        position += count


@settings(max_examples=30)
@given(st.lists(st.integers(1, 200), min_size=1, max_size=5))
def test_the_peaks_are_those_of_the_whole_prompt_however_it_is_chunked(chunks):
    assert_pooled("cpu", chunks)


def test_the_start_up_check_passes():
    checks.check_pooling("cpu")
