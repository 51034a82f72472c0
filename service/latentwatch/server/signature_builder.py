"""Builds signatures for each model that the canaries reach and that has none, by sending it the built-in examples."""

from __future__ import annotations

import threading
import time
from contextlib import closing

import structlog

from latentwatch.errors import InputError, cause_of
from latentwatch.monitor.work import FITTING
from latentwatch.net.vllm_api import served_model
from latentwatch.observation import Layout, Observation, Stream
from latentwatch.server.canaries import CanarySender, live_taps
from latentwatch.server.ingest import Ingest
from latentwatch.server.signature_files import Held, SignatureFiles
from latentwatch.server.status import BuildProgress, ServerStatus
from latentwatch.settings import ServerSettings
from latentwatch.signatures.asking import Asker, Inbox, Pace
from latentwatch.signatures.examples import built_in_examples
from latentwatch.signatures.gathering import Gathering, TooManySkipped, built_in_size
from latentwatch.signatures.passages import with_passages
from latentwatch.state.disk import Taken
from latentwatch.state.gathered_parts import GatheredParts
from latentwatch.util.backoff import Backoff

log = structlog.get_logger()

FIRST_FIT = 800  # examples after which a first set is put to use
POLL_SECONDS = 1.0
TAKEN_SECONDS = 10.0
RETRY_SECONDS = (2.0, 300.0)  # after the first failure, and at most
HOPELESS_SECONDS = 3600.0  # after a model has refused too many; long enough for the alert to fire


class _Closed(Exception):
    pass


class SignatureBuilder:
    def __init__(
        self,
        settings: ServerSettings,
        status: ServerStatus,
        files: SignatureFiles,
        servers: CanarySender,
        inbox: Inbox,
        ingest: Ingest,
    ) -> None:
        self._status, self._files, self._servers, self._inbox, self._ingest = status, files, servers, inbox, ingest
        self._size = built_in_size(settings.signature_examples, "--signature-examples")
        self._look_again = settings.canary_interval
        self._closed = threading.Event()
        self._pace = Pace(settings.signature_rate, self._sleep)
        self._gathering: Gathering | None = None  # it outlives failures, so that a build goes on where it was
        self._built: set[str] = set()  # by their ids; if those have no signatures of tokens, nor would the next
        self._backoff = Backoff(*RETRY_SECONDS)

    def run(self) -> float:
        """Builds one set if one is missing, and returns the seconds until it should be called again."""
        try:
            return self._attempt()
        except _Closed:
            return 0.0
        except TooManySkipped as error:
            self._gathering = None
            self._fail(str(error))
            return HOPELESS_SECONDS
        except InputError as error:
            return self._fail(str(error))
        except Exception as error:
            log.exception("signature_build_fault")
            return self._fail(f"{cause_of(error)}. The log has the details.")

    def close(self) -> None:
        self._closed.set()

    def _attempt(self) -> float:
        reading, self._status.signature_builder = self._ingest.reading, ""
        tapped = {tap.report.model for tap in reading.taps if tap.state != "dead"}
        if not (lacking := self._lacking()):
            self._gathering = None
        self._servers.follow(reading.taps)
        if not (
            lacking & tapped and self._servers.urls
        ):  # without a tap there is no key, and the stream shows as blind
            self._note(None)
            return POLL_SECONDS
        try:
            lock = self._files.store.claim()
        except Taken as taken:
            self._note(None)
            self._status.signature_builder = taken.holder or "another monitor"
            return TAKEN_SECONDS
        with closing(lock):
            self._files.refresh(self._ingest)  # the last holder may just have finished
            if found := self._find_server() if self._lacking() else None:
                self._build(*found)
        self._note(None)
        return POLL_SECONDS if found else self._look_again

    def _lacking(self) -> set[str]:
        """Names the models of the streams that have no signatures, only a first set, or an outdated one."""
        wanting = {"", *(held.signatures.id for held in self._files.held if self._is_interim(held))}
        return {one.stream.model for one in self._ingest.reading.streams if one.signatures in wanting}

    def _find_server(self) -> tuple[Asker, Observation] | None:
        """Finds one that runs the revision under way, or else any that lacks signatures."""
        other, errors = None, []
        for server, headers in self._servers.servers():
            try:
                model = served_model(server, headers)
                live_taps(server, model, self._ingest.reading.taps)
                asker = Asker(server, headers, model, self._inbox, self._pace)
                seen = asker.probe()
            except InputError as error:
                errors.append(error)
                continue
            if all(map(self._is_interim, self._fitting(seen.stream, seen.layout))):
                if not self._gathering or self._gathering.takes(seen):
                    return asker, seen
                other = other or (asker, seen)
        if errors and not other:
            raise errors[0]
        return other

    def _build(self, asker: Asker, seen: Observation) -> None:
        if not (self._gathering and self._gathering.takes(seen)):
            examples = built_in_examples(self._size)
            self._gathering = Gathering(
                seen.stream, seen.layout, examples if seen.tail is None else with_passages(examples)
            )
            log.info("signature_build_started", model=seen.stream.model, revision=seen.stream.revision)
        gathering, replaced = self._gathering, self._fitting(seen.stream, seen.layout)
        era = "".join(held.signatures.id for held in replaced if not held.first)
        parts = GatheredParts(self._files.store.folder / "gathered", gathering, era)
        began, before = time.monotonic(), gathering.done
        while gathering.waiting:
            fitting = self._fitting(seen.stream, seen.layout)
            if not all(map(self._is_interim, fitting)):  # a file has been given meanwhile
                break
            if gathering.done >= FIRST_FIT and not fitting:
                self._fit(gathering)
            gathering.ask(asker)
            parts.save()
            stream, pace = gathering.stream, (time.monotonic() - began) / max(gathering.done - before, 1)
            counts = (gathering.done, len(gathering.examples), gathering.skipped)
            self._note(BuildProgress(stream.model, stream.revision, *counts, pace * len(gathering.waiting)))
        else:
            self._fit(gathering)
        parts.remove()
        self._gathering = None

    def _fit(self, gathering: Gathering) -> None:
        with FITTING:
            signatures = gathering.fit()
        self._built.add(signatures.id)
        self._files.add(Held(signatures, first=bool(gathering.waiting)), self._ingest)
        counts = {"examples": signatures.examples, "skipped": gathering.skipped, "waiting": len(gathering.waiting)}
        log.info("signatures_built", id=signatures.id, model=signatures.model, without=gathering.lost_labels, **counts)

    def _is_interim(self, held: Held) -> bool:
        reading, signatures = self._ingest.reading, held.signatures
        is_stale = any(
            signatures.id == one.signatures for one in reading.streams if "signatures_stale" in one.unwatched
        )
        may_scan = any(tap.report.may_scan for tap in reading.taps if tap.report.model == signatures.model)
        lacks_tokens = may_scan and not (signatures.tokens or held.is_given or signatures.id in self._built)
        return held.first or is_stale or lacks_tokens

    def _fitting(self, stream: Stream, layout: Layout) -> list[Held]:
        return [held for held in self._files.held if not held.signatures.difference(stream, layout)]

    def _note(self, progress: BuildProgress | None) -> None:
        self._status.signature_build, self._status.signature_build_error = progress, ""
        self._backoff.reset()

    def _fail(self, cause: str) -> float:
        log.warning("signature_build_failed", cause=cause)
        self._status.signature_build_error = f"Signatures cannot be built for now. {cause}"
        return self._backoff.fail()

    def _sleep(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            raise _Closed
