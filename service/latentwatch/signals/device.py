"""Whether a device can be trusted with a kernel."""

from __future__ import annotations

from importlib import import_module

from latentwatch.errors import InputError


def check_device(device: str, kernel: str = "covariance") -> None:
    """At start-up, since the values of a wrong kernel would look like drift."""
    if device == "cpu":
        return
    try:
        getattr(import_module("latentwatch_kernels.checks"), f"check_{kernel}")(device)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot use --device {device}, which needs the torch extra and a GPU: {cause}.") from error
