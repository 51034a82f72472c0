"""The monitor's own secrets: a file each, which it makes where nobody has given one."""

from __future__ import annotations

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from latentwatch.net.credentials import token_file

READ_TOKEN, OPERATOR_TOKEN, STATE_KEY = "read-token", "operator-token", "state-key"


def own_folder() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111 (there may be no home)
    return Path(home, "latentwatch")


class Secret:
    """Is the given text, or else the file of that name in `folder`, or else the one in the user's own folder."""

    def __init__(self, name: str, folder: Path | None, given: str = "") -> None:
        self._given, self._unstored = given, ""
        self._paths = [] if given else [one / name for one in dict.fromkeys((folder, own_folder())) if one]
        self._files = [token_file(path) for path in self._paths]

    @property
    def value(self) -> str:
        return self._given or self._stored or self._unstored

    @property
    def error(self) -> str:
        """Why a file is not in use, or why there is none."""
        for path, file in zip(self._paths, self._files, strict=True):
            if file.error and (file.value or os.path.lexists(path)):
                return file.error
            if file.value:
                return ""
        return (
            f"Cannot make {self._paths[0]}; give a --secrets-dir that holds it or is writable."
            if self._unstored
            else ""
        )

    def made(self) -> Secret:
        """Makes it in the first folder that takes it. Where none does, it lasts as long as this process."""
        for path, file in zip(self._paths, self._files, strict=True):
            if not file.value:
                with suppress(OSError):
                    _make(path)
                file.refresh()
            if file.value:
                break
        self._unstored = "" if self.value else secrets.token_urlsafe()
        return self

    def refresh(self) -> bool:
        """Reads the files again, and tells whether that has changed it."""
        before = self.value
        for file in self._files:
            file.refresh()
        return self.value != before

    @property
    def _stored(self) -> str:
        return next((file.value for file in self._files if file.value), "")


def _make(path: Path) -> None:
    """Writes it whole with mode 0600. Of two monitors that start at once, both get the first one's."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
        print(secrets.token_urlsafe(), file=file, flush=True)
        os.fsync(file.fileno())
        os.link(file.name, path)
