"""Estimates the monitor's memory, so that a stream which would not fit is refused before anything fails."""

from __future__ import annotations

from collections.abc import Iterable

from latentwatch.apps.routing.router import Router
from latentwatch.baseline.baseline import Baseline
from latentwatch.baseline.features import feature_width
from latentwatch.baseline.space import RANK, RESIDUAL_WIDTH, ROWS_PER_CENTROID
from latentwatch.drift.traffic.detector import REPLAYED
from latentwatch.drift.traffic.window import LONGEST, SHORTEST
from latentwatch.monitor.keywords import MAX_FOLLOWED, MEMBER_BYTES, RECENT_BYTES
from latentwatch.monitor.new_apps import LEARNED_FROM, MAX_LEARNING
from latentwatch.observation import Layout
from latentwatch.settings import MonitorSettings
from latentwatch.signals.history import SLACK
from latentwatch.signals.spectrum import BLOCK_ROWS, WINDOW_BLOCKS, WINDOW_ROWS
from latentwatch.signals.sustained import BLOCK
from latentwatch.signatures.bank import WIDTH
from latentwatch.signatures.examples import BUILT_IN

MIB = 2**20
# Measured by benchmarks.sidecar: the supervisor's reserve, the interpreter, the libraries, threads and gRPC's buffers.
PROCESS = 400 * MIB
FIT = 160 * MIB  # beside its requests' features
STREAM = 12 * MIB  # its small windows, its records, its latest requests' ids and its apps' histories
KEYWORDS = RECENT_BYTES + MAX_FOLLOWED * MEMBER_BYTES + 2 * MIB  # more for a stream with words; the last is for ranking


def shared_bytes(settings: MonitorSettings, layouts: Iterable[Layout], learns: bool) -> int:
    """Estimates what does not grow with the streams: the process, its queue, and one fit."""
    layouts, examples = list(layouts), settings.examples_to_fit(BUILT_IN)
    widest = max(map(feature_width, layouts), default=0)
    joined = max((layout.joined_size for layout in layouts), default=0) * bool(examples)
    gathered, sketched = 2 * examples * joined, min(joined, WIDTH)
    of_signatures = sketched * (10 * examples + 8 * sketched)  # copies of the examples' rows, and two covariances
    of_baseline = (FIT + 4 * widest * settings.learn_requests) * learns
    return PROCESS + settings.queue_bytes + gathered + max(of_baseline, of_signatures)


def stream_bytes(settings: MonitorSettings, layout: Layout | None, baseline: Baseline | None = None) -> int:
    """Estimates one stream: by its baseline's spaces if it has one, and else as a single app."""
    if not layout:
        return STREAM
    width = min(layout.joined_size, RESIDUAL_WIDTH) + RANK
    ranks = (WINDOW_BLOCKS + 1) * BLOCK_ROWS * layout.joined_size * (2 if layout.hidden_size > WINDOW_ROWS else 4)
    if layout.hidden_size <= WINDOW_ROWS:
        ranks += 4 * WINDOW_BLOCKS * layout.joined_size * layout.hidden_size  # its blocks' covariances
    directions, requests, windows = RANK, settings.learn_requests, [LONGEST]
    if baseline and baseline.apps:
        own = [app for app in baseline.apps if app.reference and app.reference.space.id != baseline.space.id]
        spaces = [baseline.space, *(app.reference.space for app in own if app.reference)]
        directions, requests = sum(space.directions.shape[1] for space in spaces), baseline.info.requests * 2
        windows = [SHORTEST if own else LONGEST, *(min(max(app.requests, SHORTEST), LONGEST) for app in own)]
    spaces_bytes = directions * (layout.joined_size + width) + requests // ROWS_PER_CENTROID * width
    windows_bytes = sum(length + BLOCK + SLACK for length in windows) * width + REPLAYED * feature_width(layout)
    return STREAM + ranks + 4 * (spaces_bytes + windows_bytes)


def new_apps_bytes(router: Router) -> int:
    """Estimates the apps that the baseline lacks: the space and the window of each, and the samples being learned."""
    layout, count = router.baseline.info.layout, len(router.apps()) - len(router.baseline.apps)
    width = min(layout.joined_size, RESIDUAL_WIDTH) + RANK
    each = RANK * (layout.joined_size + width) + (LEARNED_FROM // ROWS_PER_CENTROID + SHORTEST + BLOCK + SLACK) * width
    return 4 * (count * each + min(count, MAX_LEARNING) * LEARNED_FROM * feature_width(layout))
