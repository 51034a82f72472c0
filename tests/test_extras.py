import json
import shlex
from types import SimpleNamespace

import pytest

from latentwatch.errors import InputError
from latentwatch.util import extras

COMMIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("record", "origin"),
    [
        (None, ""),
        ({"url": "file:///my files/latentwatch.whl"}, " @ file:///my files/latentwatch.whl"),
        ({"url": "https://example.com/latentwatch", **COMMIT}, " @ git+https://example.com/latentwatch@abc"),
        ({"url": "file:///src/latentwatch", **COMMIT}, " @ git+file://localhost/src/latentwatch@abc"),
    ],
)
def test_a_missing_extra_is_asked_for_from_where_the_install_came(monkeypatch, record, origin):
    installed = SimpleNamespace(read_text=lambda _: record and json.dumps(record))
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    monkeypatch.setattr(extras.metadata, "distribution", lambda _: installed)
    with pytest.raises(InputError, match="needs the torch extra") as refusal:
        extras.need_extra("torch", "`demo`")
    assert shlex.split(str(refusal.value).partition(": ")[2]) == ["pip", "install", f"latentwatch[torch]{origin}"]
