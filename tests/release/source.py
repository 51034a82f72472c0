"""Earlier releases' charts, and what their images are built from. Archives, since a clone may have no history.

Each is `git archive COMMIT | xz -9`, of `helm` and of the files that the Dockerfile uses.
"""

import tarfile
from pathlib import Path

COMMIT = "fed1c8ab36a39e87c462ab6912e23bd45094e24f"
COMMITS = {"0.1.0": COMMIT, "0.2.0": "6d4ec07f29284781c1df484ef54445cc68a85d13"}


def unpack_release(folder, version="0.1.0"):
    with tarfile.open(Path(__file__).with_name(f"{version}.tar.xz")) as archive:
        assert archive.pax_headers["comment"] == COMMITS[version]
        archive.extractall(folder, filter="data")
    return folder
