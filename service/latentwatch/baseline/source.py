"""`--baseline`: a file, a folder or a URL."""

from __future__ import annotations

import hashlib
import os
from collections import defaultdict
from pathlib import Path

from latentwatch.baseline.file import MAX_BYTES, load_baseline, parse_baseline
from latentwatch.baseline.fingerprint import Baseline
from latentwatch.errors import InputError
from latentwatch.web import HttpError, fetch_if_changed, is_url, shown

STORED_NAME = "baseline.safetensors"  # in a state folder, so that one monitor's can be another's `--baseline`
PROVISIONAL_NAME = "provisional.safetensors"
MAX_FILES = 64
REVISIONS = 3


class BaselineSource:
    """With `awaited`, a learner will put baselines there, and it is no error that there are none yet."""

    def __init__(self, location: str, awaited: bool = False) -> None:
        self._location = location
        self._awaited = awaited
        self._version: object = None
        self._tag = ""

    def load(self) -> list[Baseline] | None:
        """The baselines, or None if they have not changed since the last successful call."""
        if is_url(self._location):
            return self._download()
        if (files := self._files()) == self._version:
            return None
        baselines, self._version = [load_baseline(path) for path in files], files
        return baselines

    def _download(self) -> list[Baseline] | None:
        try:
            found = fetch_if_changed(self._location, self._tag, MAX_BYTES)
        except HttpError as error:
            if self._awaited and error.status == 404 and self._version is None:
                return None
            raise
        if not found or (digest := hashlib.sha256(found[0]).digest()) == self._version:  # not every server has ETags
            return None
        baselines = [parse_baseline(found[0], shown(self._location))]
        self._version, self._tag = digest, found[1]
        return baselines

    def _files(self) -> dict[Path, tuple[int, int, int]]:
        place = Path(self._location)
        try:
            paths = [place] if place.exists() or not self._awaited else []
            if place.is_dir():
                paths = sorted(place.glob("*.safetensors")) + _latest_stored(place)
            stats = {path: path.stat() for path in paths}
        except OSError as error:
            raise InputError(f"Cannot read the baseline {place}: {error.strerror}.") from error
        if len(stats) > MAX_FILES or not (stats or self._awaited):
            raise InputError(
                f"The folder {place} must hold 1 to {MAX_FILES} baselines (*.safetensors), not {len(stats)}."
            )
        return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}


def load_one_baseline(location: str) -> Baseline:
    """Of a folder's baselines, which must all be for one model and adapter, the latest."""
    settled = [found for found in BaselineSource(location).load() or [] if not found.info.provisional]
    families = sorted({str(found.info.stream.family) for found in settled})
    if not settled:
        raise InputError(f"{location} has only a provisional baseline so far.")
    if len(families) > 1:
        raise InputError(f"{location} has baselines of {', '.join(families)}; name one of its files or folders.")
    return max(settled, key=lambda found: found.info.created)


def _latest_stored(state: Path) -> list[Path]:
    """A state folder gains a stream with each revision. Only each model's latest few can still be in service."""
    families = defaultdict(list)
    for path in sorted([*state.glob(f"*/{STORED_NAME}"), *state.glob(f"*/{PROVISIONAL_NAME}")], key=os.path.getmtime):
        families[path.parent.name.rpartition("-")[0]].append(path)
    return [path for paths in families.values() for path in paths[-REVISIONS:]]
