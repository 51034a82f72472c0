"""The `latentwatch` command. Each module here is one command, and imports what is slow only when it runs."""

from __future__ import annotations

import os
import sys

from latentwatch.errors import InputError
from latentwatch.util.cores import limit_threads


def main() -> None:
    if sys.argv[1:2] == ["supervise"] and "--help" not in sys.argv:  # before anything can fail, or take memory
        from latentwatch.supervisor import supervise

        sys.exit(supervise(sys.argv[2:]))
    if sys.argv[1:2] != ["serve"]:  # it has `--threads`
        limit_threads()
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    from latentwatch.cli.app import build_app
    from latentwatch.cli.terminal import complain

    try:
        return build_app(arguments)(arguments or ["--help"], prog_name="latentwatch", standalone_mode=False) or 0
    except InputError as error:
        complain(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        complain(f"{error.filename or 'A system call failed'}: {error.strerror or error}.")
        return 2
    except Exception as error:
        if not hasattr(error, "format_message"):  # a usage error; its class moves between releases of Typer
            raise
        complain(error.format_message())
        return 2
