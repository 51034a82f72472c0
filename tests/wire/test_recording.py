import os

import pytest

from latentwatch.errors import InputError
from latentwatch.server.recorder import Recorder
from latentwatch.wire.recording import HEADER, frame, read_recording, write_recording
from tests.support.synthetic import traffic


def ids(path, on_cut=None):
    return [seen.request_id for seen in read_recording(path, on_cut)]


@pytest.fixture
def path(tmp_path):
    write_recording(tmp_path / "a.lwr", traffic(3))
    return tmp_path / "a.lwr"


def test_a_recording_is_private_and_in_order(path):
    assert ids(path) == ["usual-0", "usual-1", "usual-2"]
    assert path.stat().st_mode & 0o777 == 0o600


def test_cut_anywhere_it_opens_up_to_its_last_whole_observation(path):
    size = len(frame(traffic(1)[0]))
    for kept in (size - 1, 9, 8, 3):
        notes = []
        os.truncate(path, len(HEADER) + 2 * size + kept)
        assert ids(path, notes.append) == ["usual-0", "usual-1"]
        assert "its first 2 observations are whole" in notes[0]


def test_a_flipped_bit_and_a_later_format_are_refused(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match="corrupt after 2 observations"):
        ids(path)
    data[8] = 2
    path.write_bytes(data)
    with pytest.raises(InputError, match="recording format 2"):
        ids(path)


def test_a_failure_while_writing_leaves_the_old_recording(path):
    def failing():
        yield from traffic(1)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_recording(path, failing())
    assert len(ids(path)) == 3 and list(path.parent.iterdir()) == [path]


def test_live_recording_never_overwrites_and_stops_at_its_size(path):
    limit = 3 * path.stat().st_size
    for _ in range(3):
        recorder = Recorder(path, limit)
        recorder.write(traffic(100))
        recorder.close()
    assert len(ids(path)) == 3 and len(ids(path.with_name("a.1.lwr"))) == 6
    assert sum(found.stat().st_size for found in path.parent.iterdir()) <= limit
