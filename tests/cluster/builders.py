"""Two ways from a folder with a Dockerfile to an image's archive."""

import os
import platform
import shutil
import ssl
import sysconfig
from contextlib import contextmanager
from functools import cache

from tests.cluster.tools import ROOT, TOOLS, environment, run

BASE = next(line.split()[1] for line in (ROOT / "Dockerfile").read_text().splitlines() if line.startswith("FROM"))
_LIBRARIES = f"usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
# In a mount namespace of its own, so that the cache which it keeps in /var/lib ends with it. It runs itself again with
# no variables, and so has to find its libraries in the usual place.
_BUILDAH = f"""mount -t tmpfs tmpfs /var/lib
mount -t overlay -o 'lowerdir={TOOLS / _LIBRARIES}:/{_LIBRARIES}' overlay /{_LIBRARIES}
exec buildah "$@"
"""


@contextmanager
def docker(scratch):
    def build(context, name, archive):
        run("docker", "build", "--tag", name, context)
        try:
            run("docker", "save", "--output", archive, name)
        finally:
            run("docker", "rmi", name)

    yield build


@contextmanager
def buildah(scratch):
    """Builds in a chroot and pulls nothing: a Debian with its own Python stands in for the Dockerfile's base."""
    (scratch / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    policy = ["--signature-policy", scratch / "policy.json"]
    variables = os.environ | environment() | {"BUILDAH_ISOLATION": "chroot", "TMPDIR": str(scratch)}
    store = ["--root", scratch / "store", "--runroot", scratch / "run", "--storage-driver", "overlay"]

    def call(verb, *arguments):
        run("unshare", "--mount", "sh", "-ec", _BUILDAH, "sh", *store, verb, *policy, *arguments, env=variables)

    def bud(context, name):
        call("bud", "--pull-never", "--network=host", "--format=docker", "--tag", name, context)

    @cache
    def base():
        _debian(scratch / "base/root", variables)
        path = "/usr/local/bin:/usr/sbin:/usr/bin"
        (scratch / "base/Dockerfile").write_text(f"FROM scratch\nCOPY root /\nENV PATH={path}")
        bud(scratch / "base", f"docker.io/library/{BASE}")

    def build(context, name, archive):
        base()
        bud(context, name)
        call("push", name, f"docker-archive:{archive}:{name}")

    yield build


def _debian(root, variables):
    """Installs the machine's own release from the machine's own mirror, with the certificates that it trusts."""
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    mirrors = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", f"Release: {suite}")
    packages = "--include=python3,python3-venv,python3-pip,ca-certificates"
    command = ["debootstrap", "--variant=minbase", packages, suite, root, mirrors.split()[0]]
    run("unshare", "--mount", *command, env=variables)
    (root / "usr/local/bin/python").symlink_to("/usr/bin/python3")
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/certs/ca-certificates.crt")
    for folder in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale", "dev"):
        shutil.rmtree(root / folder)
