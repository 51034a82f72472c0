import queue
import threading

import pytest

from latentwatch.server.periodic import Periodic

HOUR = 3600.0


@pytest.fixture
def periodic():
    periodic = Periodic()
    yield periodic
    periodic.close()


def test_a_wake_during_a_run_gives_one_more_run(periodic):
    runs, release = queue.Queue(), threading.Event()

    def job():
        runs.put(release.is_set())
        release.wait()
        return HOUR

    periodic.start(job, HOUR)
    periodic.wake()
    assert runs.get(timeout=30) is False
    periodic.wake()
    release.set()
    assert runs.get(timeout=30) is True


def test_a_job_that_fails_runs_again_and_closing_ends_its_thread(periodic, monkeypatch):
    monkeypatch.setattr("latentwatch.server.periodic.RETRY_SECONDS", 0.0)
    threads, faults = queue.Queue(), [OSError("no space left")]

    def job():
        threads.put(threading.current_thread())
        if faults:
            raise faults.pop()
        return HOUR

    periodic.start(job, 0.0)
    first, second = threads.get(timeout=30), threads.get(timeout=30)
    periodic.close()
    second.join(30)
    assert first is second
    assert not second.is_alive()
    assert threads.empty()
