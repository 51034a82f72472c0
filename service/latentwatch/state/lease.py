"""Elects one writer among the monitors that share a state folder, whether the last one exited, hangs or is cut off.

A lock cannot be taken from a process that hangs, so this uses renames, of which only one can succeed:

- `lease/baton/` holds one empty file, whose name says who leads. The leader renames it with each beat. Whoever has seen
  one name stand for SECONDS takes over by renaming that very name. No two clocks are compared.
- The leader reaches the state only through its own link, `lease/writer-ID`. Its successor removes that link, so a
  leader that wakes in the middle of a write finds no path to write to.
"""

from __future__ import annotations

import fcntl
import math
import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from latentwatch.errors import InputError
from latentwatch.net.address import TcpAddress
from latentwatch.state.disk import date_lock, sign_lock
from latentwatch.util.files import replacing

SECONDS = 10.0  # less takes over sooner, and from a leader that only paused
FREE = "free"


class Holder(NamedTuple):
    """Where a leader takes taps and serves its page."""

    host: str
    port: int
    http_port: int

    @property
    def listen(self) -> TcpAddress:
        return TcpAddress(self.host, self.port)

    @property
    def http(self) -> TcpAddress:
        return TcpAddress(self.host, self.http_port)


class Lease:
    """One monitor's view of the holder's file. Its methods raise OSError while the folder is out of order."""

    def __init__(self, state: Path, me: Holder) -> None:
        self.state = state
        self.leader: Holder | None = None  # another monitor, as last seen
        self.confirmed = -math.inf  # when the holder's file was last known to be this monitor's
        self.last_used: float | None = None  # when the monitor before this one last dated the lock
        self._me = me
        self._folder = state / "lease"
        self._holders = self._folder / "baton"
        self._id = ""  # of this monitor's latest term
        self._beats = 0
        self._mine = ""
        self._renewed = -math.inf
        self._seen, self._seen_since = "", -math.inf
        self._lock: int | None = None

    @property
    def path(self) -> Path:
        """The state folder, for as long as this term lasts."""
        return self._folder / f"writer-{self._id}"

    @property
    def held(self) -> bool:
        """Whether no other monitor can have taken over yet."""
        return bool(self._mine) and time.monotonic() - self._renewed < SECONDS

    def take(self) -> bool:
        """Looks at the holder's file, and takes it if there is none, or it was given up, or it has stood still."""
        name, now = self._holder_file(), time.monotonic()
        if name != self._seen:
            self._seen, self._seen_since = name, now
        owner, holder = _parse(name)
        self.leader = holder if holder != self._me else None  # a predecessor may have had this address
        on_offer = name.startswith(FREE) and name != f"{FREE}_{self._id}"
        if not (on_offer or (owner and owner == self._id) or now - self._seen_since >= SECONDS):
            return False
        if not self._exclude_plain_monitors():
            return False
        self._id, self._beats = secrets.token_hex(8), 0
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.path.symlink_to("..")
        # Listed before the holder's file moves, so that these cannot be the links of later terms.
        earlier = [path for path in self._folder.iterdir() if path not in (self._holders, self.path)]
        if not self._move(name):
            self.path.unlink(missing_ok=True)
            return False
        for path in earlier:
            _remove(path)
        self.leader = None
        return True

    def detach_open_files(self) -> None:
        """Replaces the files that are appended to, since a hung leader may hold them open."""
        if _parse(self._seen)[0]:
            for path in self.path.glob("*/learning.lwr"):
                with suppress(OSError, InputError), path.open("rb") as file, replacing(path) as copy:
                    shutil.copyfileobj(file, copy)

    def keep(self, renew: bool) -> bool:
        """Tells whether the lease is still this monitor's. Without `renew`, it lets a standby have it in time."""
        began = time.monotonic()
        if renew and self._move(self._mine):
            return True
        name = self._holder_file()
        if name and _parse(name)[0] == self._id:  # a network file system may report a rename as failed, and do it
            self._mine, self.confirmed = name, began
            return True
        if not name and self._exclude_plain_monitors():  # the folder has vanished, and is written again from memory
            self._folder.mkdir(mode=0o700, exist_ok=True)
            if self._move(""):
                _remove(self.path)
                self.path.symlink_to("..")
                return True
        self._mine = ""
        return False

    def release(self) -> None:
        """Offers the holder's file to the others, and takes it again only if they leave it lying."""
        mine, self._mine = self._mine, ""
        with suppress(OSError):
            _remove(self.path)
            if mine:
                (self._holders / mine).rename(self._holders / f"{FREE}_{self._id}")
        self._unlock()

    def ask(self) -> None:
        """Tells the leader that this monitor cannot reach it."""
        if owner := _parse(self._seen)[0]:
            (self._folder / f"wanted-{owner}").touch(mode=0o600)

    def is_wanted(self) -> bool:
        """Tells whether a standby has asked since the last call."""
        wanted = self._folder / f"wanted-{self._id}"
        found = wanted in self._folder.iterdir()  # NFS remembers that a name was missing, but lists a folder afresh
        if found:
            wanted.unlink()
        return found

    def _holder_file(self) -> str:
        try:
            return max((path.name for path in self._holders.iterdir() if not path.name.startswith(".")), default="")
        except FileNotFoundError:
            return ""

    def _move(self, name: str) -> bool:
        """Renames the holder's file to the next beat, or with no name makes the first. Only one caller succeeds."""
        began, self._beats = time.monotonic(), self._beats + 1
        mine = f"{self._id}_{self._beats}_{self._me.port}_{self._me.http_port}_{quote(self._me.host, safe='')}"
        first = self._folder / f"first-{self._id}"
        try:
            if name:
                (self._holders / name).rename(self._holders / mine)
            else:
                first.mkdir(mode=0o700)
                (first / mine).touch(mode=0o600)
                first.rename(self._holders)  # which fails if that holds a file by now
        except OSError as error:
            _remove(first)
            if isinstance(error, FileNotFoundError) or (not name and self._holder_file()):
                return False
            raise
        self._mine, self._renewed, self.confirmed = mine, began, began
        date_lock(self._lock)
        return True

    def _exclude_plain_monitors(self) -> bool:
        """Shares the lock that a monitor without --standby holds alone, so that neither leads beside the other."""
        self._unlock()
        self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(self.state / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            self._unlock()
            return False
        self.last_used = sign_lock(self._lock, self._me.host)
        return True

    def _unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)


def _parse(name: str) -> tuple[str, Holder | None]:
    """Gives the id of the term and its leader, or nothing for a file that nobody holds."""
    try:
        owner, _, port, http_port, host = name.split("_", 4)
        return owner, Holder(unquote(host), int(port), int(http_port))
    except ValueError:
        return "", None


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
