"""Describes the Python names of whichever latentwatch is imported: their parameters, methods and fields."""

import ast
import dataclasses
import inspect
from pkgutil import resolve_name

import latentwatch
from tests.release.surface import ROOT

# What users call or construct.
CALLED = [
    *(f"latentwatch:{name}" for name in ("Event", "InputError", "ModelProfile", "ModelWatcher", "profile_model")),
    "latentwatch.monitor:Monitor",
    "latentwatch.monitor.store:StateDir",
    "latentwatch.monitor.readings:TapReport",
    "latentwatch.settings:MonitorSettings",
    *(f"latentwatch.observation:{name}" for name in ("Observation", "Stream", "Layout", "Source")),
    "latentwatch.wire.client:MonitorClient",
    "latentwatch.wire.client:Credentials",
    "latentwatch.prompts.reader:read_prompts",
    "latentwatch.prompts:as_messages",
    "latentwatch.wire.recording:read_recording",
    "latentwatch.wire.recording:write_recording",
    "latentwatch.drift.fitting:build_baseline",
    "latentwatch.baseline.file:load_baseline",
    "latentwatch.baseline.file:save_baseline",
    *(f"latentwatch_kernels.attention:{name}" for name in ("Rule", "Spectra", "attention_spectra")),
    "latentwatch_kernels.covariance:Moments",
    "latentwatch_kernels.covariance:gram",
    "latentwatch_kernels.entropy:entropy",
    "latentwatch_kernels.gather:gather",
]
# What those return: users only read it.
RETURNED = [
    *(
        f"latentwatch.monitor.readings:{name}"
        for name in ("Reading", "StreamReading", "FindingReading", "SignalReading", "TapReading", "Rejected", "State")
    ),
    *(f"latentwatch.drift.incident:{name}" for name in ("Explanation", "Movement", "Kind")),
    *(f"latentwatch.baseline.fingerprint:{name}" for name in ("Baseline", "BaselineInfo", "Calibration", "Repetition")),
    "latentwatch.baseline.bands:Band",
]


def parameters(function):
    """The name, kind and default of each. A default that is no plain value reads `optional`."""

    def default(value):
        plain = isinstance(value, int | float | str | tuple | None)
        return "required" if value is inspect.Parameter.empty else repr(value) if plain else "optional"

    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, default(each.default)] for each in found]


def members(kind):
    """The public fields, properties and methods that this project gave a class."""
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    fields += [*getattr(kind, "model_fields", ()), *getattr(kind, "__members__", ())]
    own = [name for base in kind.__mro__ if base.__module__.startswith("latentwatch") for name in vars(base)]
    return sorted({name for name in (*fields, *own) if not name.startswith(("_", "model_config"))})


def describe():
    found = {"latentwatch:__all__": latentwatch.__all__}
    for path in (*CALLED, *RETURNED):
        named = resolve_name(path)
        if path in CALLED and named is not latentwatch.InputError:
            found[f"{path}()"] = parameters(named)
        if inspect.isclass(named):
            found[path] = members(named)
            methods = (name for name in found[path] if inspect.isroutine(getattr(named, name, None)))
            found |= {f"{path}.{name}()": parameters(getattr(named, name)) for name in methods}
    return found


def defined_names():
    """For each module, the public names that it defines at its top level."""
    found = {}
    for folder in (ROOT / "service", ROOT / "kernels"):
        for path in sorted(set(folder.rglob("*.py")) - set(folder.rglob("__main__.py"))):
            module = ".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
            names = [name for node in ast.parse(path.read_text()).body for name in _defined_by(node)]
            found[module] = sorted({name for name in names if not name.startswith("_")})
    return found


def _defined_by(node):
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    found = (part for target in targets for part in ast.walk(target))
    return [part.id for part in found if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]
