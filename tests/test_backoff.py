from latentwatch.util.backoff import Backoff


def test_waits_double_up_to_the_longest_and_start_again_after_a_success():
    backoff = Backoff(1, 5)
    waits = [backoff.fail() for _ in range(2000)]
    assert waits[:4] == [1, 2, 4, 5] and set(waits[4:]) == {5} and backoff.failures == 2000
    backoff.reset()
    assert (backoff.fail(), backoff.failures) == (1, 1)


def test_the_first_wait_is_no_longer_than_the_longest():
    assert Backoff(10, 3).fail() == 3
