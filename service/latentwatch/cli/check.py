from __future__ import annotations

from importlib import import_module

from latentwatch.cli.serve import ServeOptions
from latentwatch.cli.terminal import say
from latentwatch.net.address import TcpAddress
from latentwatch.net.vllm_api import base_url
from latentwatch.util.extras import need_extra


def check(options: ServeOptions) -> None:
    """Refuses what `serve` would, but takes no port, GPU or state folder, since a running monitor may hold them."""
    from latentwatch.server.access import Access
    from latentwatch.server.replicas.sharing import Sharing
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
