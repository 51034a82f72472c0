"""Whether a device can be trusted with a kernel."""

from __future__ import annotations

from importlib import import_module

from latentwatch.errors import InputError, cause_of


def check_device(device: str, kernel: str = "covariance") -> None:
    """At start-up, since the values of a wrong kernel would look like drift."""
    if device == "cpu":
        return
    try:
        getattr(import_module("latentwatch_kernels.checks"), f"check_{kernel}")(device)
    except Exception as error:
        message = f"Cannot use --device {device}, which needs the torch extra and a GPU: {cause_of(error)}."
        raise InputError(message) from error
