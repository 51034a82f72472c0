"""Estimates the monitor's memory, so that a stream which would not fit is refused before anything fails."""

from __future__ import annotations

from collections.abc import Iterable

from latentwatch.apps.routing.router import Router
from latentwatch.baseline.census import FULL, LEAST_MEMBERS
from latentwatch.baseline.features import feature_width
from latentwatch.baseline.reference import Reference
from latentwatch.baseline.space import ANSWER_RANK, RANK, RESIDUAL_WIDTH
from latentwatch.drift.traffic.window import LENGTH
from latentwatch.monitor.keywords import MAX_FOLLOWED, MEMBER_BYTES, RECENT_BYTES
from latentwatch.monitor.refining import FOUNDED, GROWTH, HELD_BACK, MAX_FOUNDING
from latentwatch.observation import Layout
from latentwatch.settings import MonitorSettings
from latentwatch.signals.spectrum import BLOCK_ROWS, WINDOW_BLOCKS, WINDOW_ROWS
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
    of_baseline = (FIT + 4 * widest * settings.baseline_requests) * learns
    return PROCESS + settings.queue_bytes + gathered + max(of_baseline, of_signatures)


def stream_bytes(settings: MonitorSettings, layout: Layout | None, router: Router | None = None) -> int:
    """Estimates one stream: by its apps if it has a baseline, and else as a single one."""
    if not layout:
        return STREAM
    ranks = (WINDOW_BLOCKS + 1) * BLOCK_ROWS * layout.joined_size * (2 if layout.hidden_size > WINDOW_ROWS else 4)
    if layout.hidden_size <= WINDOW_ROWS:
        ranks += 4 * WINDOW_BLOCKS * layout.joined_size * layout.hidden_size  # its blocks' covariances
    if not router:
        return STREAM + ranks + _population_bytes(layout, None, settings.refines)
    refines, founding = bool(router.baseline.info.refined_until), 0
    total = _population_bytes(layout, router.baseline.reference, refines)
    for app in router.apps():
        population, grows = router.population(app), refines or router.is_new(app)
        if grows or not population.lacks_reference:
            total += _population_bytes(layout, None if population.lacks_reference else population.reference, grows)
        founding += grows and population.lacks_reference
    return STREAM + ranks + total + 4 * min(founding, MAX_FOUNDING) * FOUNDED * feature_width(layout)


def _population_bytes(layout: Layout, reference: Reference | None, grows: bool) -> int:
    """Estimates a space, its census and its window. One that `grows` is taken at its full size."""
    rank = reference.space.directions.shape[1] if reference else RANK
    groups = len(reference.census.means) if reference and not grows else FULL // LEAST_MEMBERS
    rows = rank + groups + LENGTH + grows * (GROWTH + HELD_BACK) // 2
    width = min(layout.joined_size, RESIDUAL_WIDTH) + rank + ANSWER_RANK
    return 4 * (rank * layout.joined_size + rows * width + LENGTH * (LENGTH + groups))
