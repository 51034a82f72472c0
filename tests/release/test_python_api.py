"""Python that was written for release 0.1.0 still runs."""

import inspect
import json
from contextlib import closing
from importlib import import_module
from pkgutil import resolve_name

import pytest

import latentwatch
from latentwatch.monitor.store import StateDir
from latentwatch.wire.client import MonitorClient
from latentwatch_kernels.covariance import Moments
from tests.release.python_api import members, parameters
from tests.release.scenarios import PINS

API = json.loads((PINS / "python_api.json").read_text())
EXPORTED = API.pop("latentwatch:__all__")
NAMES = json.loads((PINS / "python_names.json").read_text())

# Internal names that have no successor: `module:name`, or `module` for all of its names.
# What has one goes into latentwatch/aliases.py.
DELETED = {
    "latentwatch.tap.engine.model:KNOWN_BLOCKS",
    "latentwatch.baseline.learning:REGULAR_SHARE",
    "latentwatch.drift.explanation:explain_cluster",
    "latentwatch.prompts.records:choose_field",
    "latentwatch.prompts.records:has_tools",
    *(f"latentwatch.drift.{module}:{name}" for module in ("pods", "sustained") for name in ("APART", "BLOCKS")),
}


def test_the_exported_names_stay():
    assert set(EXPORTED) <= set(latentwatch.__all__)


@pytest.mark.parametrize("path", [path for path in API if path.endswith("()")])
def test_old_calls_still_bind(path):
    function, released = resolve_name(path.removesuffix("()")), API[path]
    signature, defaults = inspect.signature(function), {name: default for name, _, default in parameters(function)}
    positional = {name: name for name, kind, _ in released if kind == "POSITIONAL_OR_KEYWORD"}
    assert signature.bind_partial(*positional).arguments == positional
    signature.bind(**{name: None for name, _, _ in released})
    signature.bind(**{name: None for name, _, default in released if default == "required"})
    plain = {name: default for name, _, default in released if default not in ("required", "optional")}
    assert {name: defaults[name] for name in plain} == plain


@pytest.mark.parametrize("path", [path for path in API if not path.endswith("()")])
def test_classes_keep_their_fields_and_methods(path):
    assert sorted(set(API[path]) - set(members(resolve_name(path)))) == []


def test_objects_keep_the_attributes_that_their_constructors_set(short_dir):
    with closing(StateDir(short_dir)) as state, closing(MonitorClient(f"unix://{short_dir}/socket")) as client:
        assert (state.path, state.write_errors, state.locked) == (short_dir, 0, True)
        assert client.channel and client.stub.Observe and client.metadata == ()
    assert (Moments(3).count, Moments(3).width) == (0, 3)


@pytest.mark.parametrize(
    "module",
    [pytest.param(name, marks=[pytest.mark.triton] * name.endswith(".gpu")) for name in NAMES if name not in DELETED],
)
def test_every_name_imports_by_its_old_path_unless_it_is_listed_as_deleted(module):
    imported = import_module(module)
    missing = {f"{module}:{name}" for name in NAMES[module] if not hasattr(imported, name)}
    assert missing == {path for path in DELETED if path.startswith(f"{module}:")}
