"""There are never two writers."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from latentwatch.errors import InputError
from latentwatch.state import lease
from latentwatch.state.disk import Disk, write_bytes
from latentwatch.state.lease import SECONDS, Holder, Lease
from latentwatch.util.files import replacing


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(lease, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def leases(folder, count=2):
    return [Lease(folder, Holder("fd00::1", port, 1)) for port in range(count)]


def outwait(standby, clock):
    assert not standby.take()
    clock.now += SECONDS
    assert standby.take()


def test_a_lease_that_is_renewed_stays_and_one_that_is_not_is_taken(tmp_path, clock):
    leader, standby = leases(tmp_path)
    assert leader.take()
    for _ in range(5):
        clock.now += SECONDS - 1
        assert leader.keep(renew=True) and not standby.take()
    assert standby.leader == Holder("fd00::1", 0, 1)
    outwait(standby, clock)
    assert not leader.held and not leader.keep(renew=True) and standby.keep(renew=True)


def test_a_leader_that_wakes_in_the_middle_of_a_write_changes_nothing(tmp_path, clock):
    leader, standby = leases(tmp_path)
    leader.take()
    (leader.path / "stream").mkdir()
    disk = Disk(leader.path, leased=lambda: True)  # as if it had looked at its clock just before it hung
    with (leader.path / "stream/learning.lwr").open("ab", buffering=0) as spool:
        spool.write(b"before")
        with pytest.raises(InputError), replacing(leader.path / "history.json") as file:
            file.write(b"stale")
            outwait(standby, clock)
            standby.detach_open_files()
            write_bytes(standby.path / "history.json", b"new")
        spool.write(b" after")
    assert not disk.attempt(leader.path / "other", lambda: write_bytes(leader.path / "other", b"stale"))
    assert [(tmp_path / name).read_bytes() for name in ("history.json", "stream/learning.lwr")] == [b"new", b"before"]
    assert not (tmp_path / "other").exists()


def test_of_many_that_try_at_once_one_wins(tmp_path, clock):
    with ThreadPoolExecutor(8) as threads:
        for _ in range(20):
            rivals = leases(tmp_path, 8)
            taken = list(threads.map(Lease.take, rivals))
            clock.now += SECONDS
            if not any(taken):
                taken = list(threads.map(Lease.take, rivals))
            assert sum(taken) == 1 and [one.path.exists() for one in rivals] == taken


def test_wherever_a_monitor_pauses_only_the_last_to_take_over_can_write(tmp_path, clock, monkeypatch):
    """Others act, for any length of time, just before and after each rename."""
    chooser, rename, rivals, busy, terms = random.Random(0), Path.rename, leases(tmp_path, 3), [], set()
    leading = set()

    def act():
        if not (idle := [one for one in rivals if one not in busy]):
            return
        busy.append(one := chooser.choice(idle))
        clock.now += chooser.choice([0, 1, SECONDS])
        if one not in leading and one.take():
            leading.add(one)
            terms.add(one.path)
        elif one in leading and (chooser.random() < 0.1 or not one.keep(renew=True)):
            one.release()
            leading.remove(one)
        busy.remove(one)
        assert sum(one.path.exists() for one in leading) <= 1

    def paused(path, target):
        for _ in range(chooser.choice([0, 0, 3])):
            act()
        result = rename(path, target)
        for _ in range(chooser.choice([0, 0, 3])):
            act()
        return result

    monkeypatch.setattr(Path, "rename", paused)
    for _ in range(300):
        act()
    assert len(terms) > 20


def test_a_leader_makes_a_folder_that_has_vanished_again(tmp_path, clock):
    leader, standby = leases(tmp_path / "state")
    assert leader.take() and not standby.take()
    shutil.rmtree(tmp_path / "state")
    assert not standby.take() and leader.keep(renew=True)
    write_bytes(leader.path / "history.json", b"{}")
    assert (tmp_path / "state/history.json").exists()


def test_a_leader_that_gave_way_lets_the_other_go_first(tmp_path, clock):
    leader, standby = leases(tmp_path)
    assert leader.take() and not standby.take() and not leader.is_wanted()
    standby.ask()
    assert leader.is_wanted() and not leader.is_wanted()
    leader.release()
    assert not leader.take() and standby.take()
