"""Keeps a locked folder in step with memory. A write that fails is counted and tried again, and stops nothing."""

from __future__ import annotations

import fcntl
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import structlog

from latentwatch.errors import InputError
from latentwatch.observation import MAX_TEXT
from latentwatch.util.files import replacing

log = structlog.get_logger()

DAMAGED = ".damaged"  # with a number, after the name of a file that could not be read
Document = TypeVar("Document")


class Unusable(InputError):
    """The folder is the wrong one, rather than out of order."""


class Taken(Unusable):
    def __init__(self, path: Path, holder: str) -> None:
        super().__init__(
            f"Another monitor, on {holder}, is using the state folder {path}; choose one with --state-dir."
        )
        self.holder = holder


class Disk:
    """With `leased`, that says when it may write, in the lock's place."""

    def __init__(self, path: Path, leased: Callable[[], bool] | None = None) -> None:
        self.path = path
        self.write_errors = 0
        self.trouble = ""  # the latest failure
        self.taken = False  # the folder vanished, and another monitor has made it its own
        self.last_used: float | None = None  # when the monitor before this one last dated the lock
        self._lock: int | None = None
        self._leased = leased
        self._closed = False
        self._kept: dict[Path, Callable[[], object]] = {}
        self._unwritten: set[Path] = set()
        self._unremoved: set[Path] = set()
        self._unmoved: set[Path] = set()  # damaged, and yet to be set aside
        self.damaged = self._find_damaged()  # until an operator removes them
        try:
            self._claim()
        except OSError as error:
            self._count(error)

    @property
    def locked(self) -> bool:
        """Whether this monitor holds the lock that is in the folder now."""
        if self._leased:
            return not self._closed and self._leased() and self.path.is_symlink()
        with suppress(OSError):
            return self._lock is not None and os.path.samestat(os.fstat(self._lock), (self.path / "lock").stat())
        return False

    def attempt(self, path: Path, write: Callable[[], object]) -> bool:
        """Writes once, with the folder and its lock made again if they have vanished. Tells whether it worked."""
        try:
            if not self.locked:
                self._claim()
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path in self._unmoved:
                self._set_aside(path)
            write()
        except (OSError, InputError) as error:
            self._count(error)
            return False
        return True

    def commit(self, path: Path, write: Callable[[], object]) -> None:
        """Writes what a command rests on, or raises InputError."""
        if not self.attempt(path, write):
            raise InputError(f"Nothing was changed, since the state folder cannot be written. {self.trouble}")

    def load(self, path: Path, read: Callable[[Path], Document]) -> Document | None:
        """Reads a file, if there is one. One that `read` refuses is set aside and reported, and never written over."""
        if not self.holds(path) or path in self._unmoved:
            return None
        try:
            return read(path)
        except InputError as error:
            log.error("state_damaged", path=str(path), cause=str(error))
        self._unmoved.add(path)
        self.attempt(path, lambda: None)
        self.damaged = self._find_damaged()
        return None

    def keep(self, path: Path, write: Callable[[], object], written: bool = False) -> bool:
        """Writes now, unless it is `written` already, and again whenever `repair` finds that it failed or has gone."""
        self._kept[path] = write
        self._unremoved.discard(path)
        written = written or self.attempt(path, write)
        (self._unwritten.discard if written else self._unwritten.add)(path)
        return written

    def keep_bytes(self, path: Path, content: Callable[[], bytes], written: bool = False) -> None:
        self.keep(path, lambda: write_bytes(path, content()), written)

    def is_unwritten(self, path: Path) -> bool:
        return path in self._unwritten

    def release(self, folder: Path) -> None:
        """Stops keeping the files in a folder, after a last try at those that are unwritten."""
        for path in [path for path in self._kept if path.parent == folder]:
            if path in self._unwritten:
                self.attempt(path, self._kept[path])
            self.abandon(path)

    def abandon(self, path: Path) -> None:
        self._kept.pop(path, None)
        self._unwritten.discard(path)

    def remove(self, path: Path) -> None:
        """Removes a file, now or as soon as the disk allows."""
        self.abandon(path)
        self._unremoved.discard(path)
        if os.path.lexists(path) and not self.attempt(path, lambda: path.unlink(missing_ok=True)):
            self._unremoved.add(path)

    def holds(self, path: Path) -> bool:
        return os.path.lexists(path) and path not in self._unremoved

    def repair(self) -> None:
        date_lock(self._lock)
        for path in list(self._unremoved):
            self.remove(path)
        for path, write in list(self._kept.items()):
            if path in self._kept and (path in self._unwritten or not os.path.lexists(path)):
                self.keep(path, write)
        self.damaged = self._find_damaged()

    def close(self) -> None:
        self._closed = True
        date_lock(self._lock)
        self._unlock()

    def _set_aside(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.rename(path.with_name(f"{path.name}{DAMAGED}-{time.time_ns()}"))
        self._unmoved.discard(path)

    def _find_damaged(self) -> list[Path]:
        with suppress(OSError):
            return sorted({*self._unmoved, *self.path.glob(f"*{DAMAGED}-*"), *self.path.glob(f"*/*{DAMAGED}-*")})
        return sorted(self._unmoved)

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _claim(self) -> None:
        self._unlock()
        if self._closed:
            raise Unusable(f"The state folder {self.path} has been closed.")
        if self._leased:
            if not self.locked:  # as an OSError, since it may pass
                raise OSError(f"The lease on the state folder {self.path} has run out.")
            self._remove_leftovers()
            return
        if self.path.exists() and not self.path.is_dir():
            raise Unusable(f"The state folder {self.path} is a file.")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            holder = os.read(self._lock, MAX_TEXT).decode(errors="replace")
            self._unlock()
            raise Taken(self.path, holder) if isinstance(error, BlockingIOError) else error from None
        self.last_used = sign_lock(self._lock, socket.gethostname())
        self._remove_leftovers()

    def _remove_leftovers(self) -> None:
        with suppress(OSError):
            for leftover in (*self.path.glob(".*.partial"), *self.path.glob("*/.*.partial")):  # from a kill
                leftover.unlink()

    def _count(self, error: Exception) -> None:
        self.write_errors += 1
        self.taken = isinstance(error, Taken)
        self.trouble = str(error)
        log.error("state_not_written", cause=self.trouble)


def sign_lock(lock: int, host: str) -> float | None:
    """Writes its holder's name into a lock. Returns when it was last dated, if it has had a holder before."""
    before = os.fstat(lock)
    with suppress(OSError):  # on a full disk the lock holds all the same
        os.ftruncate(lock, os.pwrite(lock, host.encode(), 0))
    return before.st_mtime if before.st_size else None


def date_lock(lock: int | None) -> None:
    """Leaves the next monitor a sign of when this one was last running, which a kill does not take away."""
    with suppress(OSError):
        if lock is not None:
            os.utime(lock)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)
