"""A monitor survives its own exceptions, but they fail any test that is not marked `monitor_faults`."""

import re
import traceback
from unittest.mock import patch

import pytest

from latentwatch.monitor.activity import Activity

_LOGGED = re.compile(rb'^\{.*"event": "(?:detector|stream|ingest)_failed".*', re.MULTILINE)
_faults = []  # of this process, since the last test ended
_logs = {}  # of monitors in other processes, and how many of their faults have been told


def watch_log(path):
    _logs.setdefault(path, 0)


@pytest.fixture(scope="session", autouse=True)
def _noting_faults():
    note_fault = Activity.note_fault

    def noting(self, fault, time):
        _faults.append(f"{fault}\n{traceback.format_exc()}")
        note_fault(self, fault, time)

    with patch.object(Activity, "note_fault", noting):
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        faults = _take_faults()
        if faults and not item.get_closest_marker("monitor_faults"):
            pytest.fail(f"The monitor had {len(faults)} faults. The first: {faults[0]}", pytrace=False)


def _take_faults():
    faults, _faults[:] = _faults.copy(), []
    for path, told in _logs.items():
        logged = _LOGGED.findall(path.read_bytes()) if path.exists() else []
        faults, _logs[path] = faults + logged[told:], len(logged)
    return faults
