"""A drift monitor for production LLMs that reads the model's own hidden states."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentwatch.errors import InputError

if TYPE_CHECKING:
    from latentwatch.api import ModelWatcher, profile_model
    from latentwatch.monitor.readings import Event
    from latentwatch.research.profile.figures import ModelProfile

__version__ = "0.2.0"
__all__ = ["Event", "InputError", "ModelProfile", "ModelWatcher", "__version__", "profile_model"]

# Imported on first use: the tap imports this package inside vLLM, and the monitor runs without torch.
_HOMES = {
    "Event": "monitor.readings",
    "ModelProfile": "research.profile.figures",
    "ModelWatcher": "api",
    "profile_model": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'latentwatch' has no attribute {name!r}")
    if _HOMES[name] == "api":
        import_module("latentwatch.util.extras").need_extra("torch", name)
    return getattr(import_module(f"latentwatch.{_HOMES[name]}"), name)
