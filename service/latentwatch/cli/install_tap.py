from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

import latentwatch
import latentwatch_kernels
from latentwatch.cli.options import Options
from latentwatch.cli.terminal import say
from latentwatch.errors import InputError

_METADATA = {
    "METADATA": f"Metadata-Version: 2.1\nName: latentwatch\nVersion: {latentwatch.__version__}\n",
    "entry_points.txt": "[vllm.general_plugins]\nlatentwatch = latentwatch.tap:register\n",
}


def install_tap(options: Options, folder: Annotated[Path, typer.Argument(metavar="DIR", show_default=False)]) -> None:
    packages = [Path(package.__path__[0]) for package in (latentwatch, latentwatch_kernels)]
    earlier = [*folder.glob("latentwatch-*.dist-info"), *(folder / package.name for package in packages)]
    if any(path.exists() for path in earlier) and not any(folder.glob("latentwatch-*.dist-info/TAP_ONLY")):
        raise InputError(f"{folder} holds a latentwatch that `install-tap` did not put there; choose an empty folder.")
    umask = os.umask(0o022)  # vLLM may run as another user
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".latentwatch-") as staging:
            parts = [_copy(package, Path(staging)) for package in packages]
            record = Path(staging, f"latentwatch-{latentwatch.__version__}.dist-info")
            record.mkdir()
            for name, text in (_METADATA | {"TAP_ONLY": ""}).items():
                (record / name).write_text(text)
            for path in filter(Path.exists, earlier):
                shutil.rmtree(path)
            for part in (record, *parts):
                part.rename(folder / part.name)
    except OSError as error:
        raise InputError(f"Cannot install the tap in {folder}: {error.strerror or error}.") from error
    finally:
        os.umask(umask)
    say(f"Installed the tap. Start vLLM with {folder.resolve()} added to PYTHONPATH, and LATENTWATCH_TARGET set.")


def _copy(package: Path, staging: Path) -> Path:
    for source in package.rglob("*.py"):
        target = staging / source.relative_to(package.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    return staging / package.name
