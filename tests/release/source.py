"""Release 0.1.0's chart, and what its image is built from. An archive, since a clone may have no history.

It is `git archive fed1c8a | xz -9`, of `helm` and of the files that the Dockerfile uses.
"""

import tarfile
from pathlib import Path

COMMIT = "fed1c8ab36a39e87c462ab6912e23bd45094e24f"
ARCHIVE = Path(__file__).with_name("0.1.0.tar.xz")


def unpack_release(folder):
    with tarfile.open(ARCHIVE) as archive:
        assert archive.pax_headers["comment"] == COMMIT
        archive.extractall(folder, filter="data")
    return folder
