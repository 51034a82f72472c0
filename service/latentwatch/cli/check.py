from __future__ import annotations

from importlib import import_module

from latentwatch.address import TcpAddress
from latentwatch.cli.serve import ServeOptions
from latentwatch.cli.terminal import say
from latentwatch.extras import need_extra
from latentwatch.vllm_api import base_url


def check(options: ServeOptions) -> None:
    """Refuses what `serve` would, but takes no port, GPU or state folder, since a running monitor may hold them."""
    from latentwatch.server.access import Access
    from latentwatch.server.sharing import Sharing
    from latentwatch.server.status import ServerStatus

    import_module("latentwatch.server.app")  # an image that lacks a package fails here
    TcpAddress.parse(options.http)
    for url in options.canary_url:
        base_url(url, "--canary-url")
    for part in (Access, Sharing):
        part(options, ServerStatus())
    if options.wants_traces or options.device != "cpu":
        need_extra("torch", "A deep signal" if options.wants_traces else f"--device {options.device}")
    say("The settings are valid.")
