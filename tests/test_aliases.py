import inspect
import subprocess
import sys
from importlib import import_module
from pkgutil import resolve_name

import pytest

from latentwatch.aliases import ALIASES, AliasFinder

FILES = {
    "__init__": "",
    "new": "class Sampler: ...\nLIMIT = 3",
    "other": "from shop import kept\nSIZE = 4",
    "kept": "OWN = 1\ndef __getattr__(name):\n    if name == 'LAZY': return 2\n    raise AttributeError(name)",
    "parts/__init__": "",
    "parts/inner": "class Part: ...",
}
TABLE = {
    "old": "new",
    "old:Lesson": "new:Sampler",
    "older": "old",
    "split:LIMIT": "new",
    "split:WIDTH": "other:SIZE",
    "kept:SIZE": "other",
    "pieces": "parts",
    "gone.deep": "new",
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A package with one alias of each kind."""
    for folder in ("parts", "gone/__pycache__", "split"):
        (tmp_path / "shop" / folder).mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / f"shop/{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [AliasFinder("shop", TABLE), *sys.meta_path])
    yield lambda name: import_module(f"shop.{name}")
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


def test_a_moved_module_is_the_same_object_and_may_have_a_renamed_name(shop):
    assert shop("older") is shop("old") is shop("gone.deep") is shop("new")
    assert shop("old").Lesson is shop("new").Sampler
    assert shop("new").__spec__.name == "shop.new"


def test_the_modules_of_a_moved_package_load_once(shop):
    assert shop("pieces.inner").Part is shop("parts.inner").Part
    with pytest.raises(ModuleNotFoundError):
        shop("pieces.nothing")


def test_a_split_module_gives_each_name_and_imports_only_what_is_asked_for(shop):
    assert shop("split").LIMIT == 3 and "shop.other" not in sys.modules
    assert shop("split").WIDTH == 4 and not hasattr(shop("split"), "Sampler")


def test_a_module_keeps_its_own_names_beside_one_that_left_for_a_module_that_imports_it(shop):
    kept = shop("kept")
    assert (kept.OWN, kept.LAZY, kept.SIZE) == (1, 2, 4) and not hasattr(kept, "nothing")
    assert "OWN = 1" in inspect.getsource(kept)


def test_every_alias_leads_to_its_target():
    for old, new in ALIASES.items():
        name = "" if ":" in new else old.partition(":")[2]
        assert resolve_name(f"latentwatch.{old}") is resolve_name(f"latentwatch.{new}{':' * bool(name)}{name}"), old


def test_importing_the_package_loads_no_target_and_no_library():
    script = "import sys; before = set(sys.modules); import latentwatch; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    beyond = {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names}
    assert beyond == {"latentwatch", "latentwatch.aliases", "latentwatch.errors"}
