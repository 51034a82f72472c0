from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.distributed import FileStore, TCPStore

from latentwatch.tap.engine.ranks import Ranks


@pytest.fixture(params=["file", "tcp"])
def ranks(request, tmp_path):
    """Three, each with a connection of its own to one of the stores that vLLM uses."""
    if request.param == "file":
        stores = [FileStore(str(tmp_path / "store"), 3) for _ in range(3)]
    else:
        first = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
        stores = [first, *(TCPStore("127.0.0.1", first.port) for _ in range(2))]
    return [Ranks(store, rank, 3) for rank, store in enumerate(stores)]


@pytest.mark.parametrize(("values", "alike"), [("aaa", True), ("aab", False)])
def test_all_ranks_get_one_answer(ranks, values, alike):
    def say_and_ask(rank, value):
        rank.say("layers", value)
        return rank.agree("layers", 30)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(say_and_ask, ranks, values)) == [alike] * 3


def test_a_rank_that_comes_after_another_has_given_up_gives_up_too(ranks):
    for rank in ranks[:2]:
        rank.say("tap", "here")
    assert not ranks[0].agree("tap", 0)
    ranks[2].say("tap", "here")
    assert not ranks[1].agree("tap", 30) and not ranks[2].agree("tap", 30)
