"""`--baseline`: a file, a folder or a URL."""

from __future__ import annotations

import hashlib
from pathlib import Path

from latentwatch.baseline.file import MAX_BYTES, load_baseline, parse_baseline
from latentwatch.baseline.fingerprint import Baseline
from latentwatch.errors import InputError
from latentwatch.web import fetch, is_url, shown

STORED_NAME = "baseline.safetensors"  # in a state folder, so that one monitor's can be another's `--baseline`
MAX_FILES = 64


class BaselineSource:
    def __init__(self, location: str) -> None:
        self._location = location
        self._version: object = None

    def load(self) -> list[Baseline] | None:
        """The baselines, or None if they have not changed since the last successful call."""
        version: object
        if is_url(self._location):
            data = fetch(self._location, timeout=60.0, limit=MAX_BYTES)
            if (version := hashlib.sha256(data).digest()) == self._version:
                return None
            baselines = [parse_baseline(data, shown(self._location))]
        else:
            if (version := self._files()) == self._version:
                return None
            baselines = [load_baseline(path) for path in version]
        self._version = version
        return baselines

    def _files(self) -> dict[Path, tuple[int, int, int]]:
        place = Path(self._location)
        try:
            paths = (
                sorted([*place.glob("*.safetensors"), *place.glob(f"*/{STORED_NAME}")]) if place.is_dir() else [place]
            )
            stats = {path: path.stat() for path in paths}
        except OSError as error:
            raise InputError(f"Cannot read the baseline {place}: {error.strerror}.") from error
        if not 1 <= len(stats) <= MAX_FILES:
            raise InputError(
                f"The folder {place} must hold 1 to {MAX_FILES} baselines (*.safetensors), not {len(stats)}."
            )
        return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()}
