"""Chooses the kind of cluster, and finds the programs that scripts/setup_cluster.sh has unpacked for it."""

import os
import shutil
import subprocess
import sysconfig
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = ROOT / ".tools/cluster"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout


def eventually(condition, timeout=120.0):
    """Gives the condition's first true value. It asks seldom, since each question starts kubectl."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {timeout} s"
        time.sleep(2)
    return value


def docker_runs_here():
    """An engine on another machine does not count."""
    if not shutil.which("docker"):
        return False
    command = ["docker", "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]
    scheme, _, path = subprocess.run(command, capture_output=True, text=True).stdout.strip().partition("://")
    if scheme != "unix" or not Path(path).is_socket():
        return False
    return subprocess.run(["docker", "info"], capture_output=True).returncode == 0


def environment(tools=TOOLS):
    """Gives the variables with which Debian's programs run from where they were unpacked."""
    libraries = [tools / folder / sysconfig.get_config_var("MULTIARCH") for folder in ("usr/lib", "lib")]
    programs = [tools / folder for folder in ("bin", "usr/bin", "usr/sbin", "conda/bin")]
    return {
        "PATH": ":".join(map(str, [*programs, os.environ["PATH"], "/usr/sbin", "/sbin"])),
        "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
        "XTABLES_LIBDIR": str(libraries[0] / "xtables"),
        "DEBOOTSTRAP_DIR": str(tools / "usr/share/debootstrap"),
    }


def link(source, target):
    """Copies a file, by a hard link where the file system allows."""
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, target)
