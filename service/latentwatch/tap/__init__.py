"""The part of latentwatch that runs inside vLLM.

The way of a request: `engine` tells the `Tap` of it, `sampling` chooses it, `plan` names its rows in each step,
`layers` and `rings` take them off the device, and on a background thread `assembly` makes the observation and
`sender` delivers it.
"""

import logging
import os

logger = logging.getLogger("vllm.latentwatch")  # under vLLM's logger, to share its handlers and format


def register() -> None:
    """The `vllm.general_plugins` entry point. It runs in every vLLM process, and an exception would stop vLLM."""
    if not os.environ.get("LATENTWATCH_TARGET", "").strip():
        for name in os.environ:
            if name.upper().startswith("LATENTWATCH_TAR") and name not in _TARGET_SETTINGS:
                logger.warning("latentwatch: the tap is off; %s is set, but LATENTWATCH_TARGET is not.", name)
        return
    try:
        from latentwatch.tap.engine.front_end import patch_front_end
        from latentwatch.tap.engine.worker import patch_workers

        patch_workers()
        if os.environ.get("LATENTWATCH_CALLERS", "").strip() != "off":
            patch_front_end()
    except Exception as error:
        logger.warning("latentwatch: the tap is off; it cannot attach to this vLLM (%r).", error)


_TARGET_SETTINGS = {f"LATENTWATCH_TARGET{suffix}" for suffix in ("", "_CA", "_CERT", "_KEY")}
