"""Finds the baselines at a file, a folder or a URL, and loads only those that are asked for."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from latentwatch.baseline.baseline import Baseline, BaselineInfo
from latentwatch.baseline.file import MAX_BYTES, load_baseline, load_info, parse_baseline
from latentwatch.errors import InputError
from latentwatch.net.web import HttpError, fetch_if_changed, is_url, shown

STORED_NAME = "baseline.safetensors"  # in a state folder, so that one monitor's can be another's `--baseline`
PROVISIONAL_NAME = "provisional.safetensors"
MAX_FILES = 4096  # of a folder's baselines, the latest that are listed
REVISIONS = 3  # of one model in a state folder; older ones are no longer in service

_Version = tuple[int, int, int]


@dataclass(frozen=True)
class Listing:
    """A baseline that is on offer. `load` reads it, and raises InputError if it is damaged."""

    info: BaselineInfo
    load: Callable[[], Baseline]

    @classmethod
    def of(cls, baseline: Baseline | Listing) -> Listing:
        return baseline if isinstance(baseline, Listing) else cls(baseline.info, lambda: baseline)


class BaselineSource:
    """With `awaited`, a learner will put baselines there, and it is no error that there are none yet."""

    def __init__(self, location: str, awaited: bool = False) -> None:
        self.unreadable: list[str] = []  # a sentence for each file that the last listing had to leave out
        self._location = location
        self._awaited = awaited
        self._version: object = None
        self._tag = ""
        self._headers: dict[tuple[Path, _Version], BaselineInfo] = {}

    def load(self) -> list[Baseline] | None:
        """Loads every baseline, or returns None if they have not changed since the last successful call."""
        before, listings = self._version, self.listings()
        try:
            if self.unreadable:
                raise InputError(self.unreadable[0])
            return None if listings is None else [listing.load() for listing in listings]
        except InputError:
            self._version = before
            raise

    def listings(self) -> list[Listing] | None:
        """Lists the baselines by their headers, or returns None if they have not changed."""
        if is_url(self._location):
            return self._download()
        files = self._files()
        if files == self._version and not self.unreadable:
            return None
        known, self._headers, self.unreadable = self._headers, {}, []
        for key in files.items():
            try:
                self._headers[key] = known.get(key) or load_info(key[0])
            except InputError as error:
                self.unreadable.append(str(error))
        if self.unreadable and not self._headers:
            raise InputError(self.unreadable[0])
        self._version = files
        return [Listing(info, partial(load_baseline, path)) for (path, _), info in self._headers.items()]

    def _download(self) -> list[Listing] | None:
        try:
            found = fetch_if_changed(self._location, self._tag, MAX_BYTES)
        except HttpError as error:
            if self._awaited and error.status == 404 and self._version is None:
                return None
            raise
        if not found:
            return None
        data, tag = found
        digest = hashlib.sha256(data).digest()  # not every server has ETags, or changes them only with the bytes
        listings = None if digest == self._version else [Listing.of(parse_baseline(data, shown(self._location)))]
        self._version, self._tag = digest, tag
        return listings

    def _files(self) -> dict[Path, _Version]:
        place = Path(self._location)
        try:
            if place.is_dir():
                files = _versions(sorted(place.glob("*.safetensors"))) | _latest_stored(place)
            elif place.exists() or not self._awaited:
                place.stat()
                files = _versions([place])
            else:
                files = {}
        except OSError as error:
            raise InputError(f"Cannot read the baseline {place}: {error.strerror}.") from error
        if not (files or self._awaited):
            raise InputError(f"The folder {place} must hold a baseline (*.safetensors).")
        if len(files) > MAX_FILES:
            files = dict(sorted(files.items(), key=lambda item: item[1][2])[-MAX_FILES:])
        return files


def load_one_baseline(location: str) -> Baseline:
    """Loads the latest of a folder's baselines, which must all be for one model and adapter."""
    source = BaselineSource(location)
    settled = [found for found in source.listings() or [] if not found.info.provisional]
    families = sorted({str(found.info.stream.family) for found in settled})
    if source.unreadable:
        raise InputError(source.unreadable[0])
    if not settled:
        raise InputError(f"{location} has only a provisional baseline so far.")
    if len(families) > 1:
        raise InputError(f"{location} has baselines of {', '.join(families)}; name one of its files or folders.")
    return max(settled, key=lambda found: found.info.created).load()


def _versions(paths: list[Path]) -> dict[Path, _Version]:
    versions = {}
    for path in paths:
        with suppress(FileNotFoundError):  # the learner has just removed it
            status = path.stat()
            versions[path] = (status.st_ino, status.st_size, status.st_mtime_ns)
    return versions


def _latest_stored(state: Path) -> dict[Path, _Version]:
    """Finds each model's latest few baselines in a state folder, which gains a stream with each revision."""
    versions = _versions([*state.glob(f"*/{STORED_NAME}"), *state.glob(f"*/{PROVISIONAL_NAME}")])
    families = defaultdict(list)
    for path in sorted(versions, key=lambda path: versions[path][2]):
        families[path.parent.name.rpartition("-")[0]].append(path)
    return {path: versions[path] for paths in families.values() for path in paths[-REVISIONS:]}
