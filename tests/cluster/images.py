"""The images of the test cluster. They are named under `localhost`, so that a wrong tag asks no registry."""

import hashlib
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.cluster.builders import BASE
from tests.cluster.tools import ROOT, link

REPOSITORY = "localhost/latentwatch"
PAUSE, VLLM, PROMETHEUS = (f"localhost/latentwatch-test-{name}:1" for name in ("pause", "vllm", "prometheus"))
MODEL = "/model"
_NOT_IN_VLLM = ("*latentwatch*", "triton*", "pyarrow*", "*mypy*", "selenium*", "matplotlib*", "fontTools", "pip*")
_VLLM = f"""FROM {BASE}
RUN python -m venv --without-pip /opt/vllm && \\
    printf '#!/bin/sh\\nexec python -m vllm.entrypoints.cli.main "$@"\\n' >/opt/vllm/bin/vllm && \\
    chmod 755 /opt/vllm/bin/vllm
COPY packages /opt/vllm/lib/python3.11/site-packages
COPY --chmod=755 model {MODEL}
ENV PATH=/opt/vllm/bin:$PATH
"""


class Images:
    """Each method gives the archive of an image. One that is in `folder`, from the same inputs, is not built again."""

    def __init__(self, build, folder):
        self.build, self.folder = build, folder

    def latentwatch(self, source, tag):
        used = [line[1:] for line in (source / ".dockerignore").read_text().split() if line.startswith("!")]
        files = {name: source / name for name in (".dockerignore", *used)}
        return self.archive(f"{REPOSITORY}:{tag}", (source / "Dockerfile").read_text(), files)

    def pause(self):
        return self.archive(PAUSE, f'FROM {BASE}\nUSER 65535\nENTRYPOINT ["sleep", "infinity"]', {})

    def prometheus(self):
        files = {
            "prometheus": Path(shutil.which("prometheus")),
            "alertmanager": Path(shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")),
        }
        dockerfile = f"FROM {BASE}\nCOPY prometheus alertmanager /usr/local/bin/\n"
        templates = "usr/share/prometheus/alertmanager"  # Debian's build has none built in
        if found := [root / templates for root in (ROOT / ".tools", Path("/")) if (root / templates).exists()]:
            files["templates"] = found[0]
            dockerfile += f"COPY templates /{templates}\n"
        return self.archive(PROMETHEUS, dockerfile, files)

    def vllm(self, model):
        """This environment's CPU build of vLLM, with the model and without latentwatch."""
        assert sys.version_info[:2] == (3, 11), "vLLM's image takes the packages of .venv, which must be Python 3.11's"
        packages = Path(sysconfig.get_path("purelib")).iterdir()
        files = {f"packages/{entry.name}": entry for entry in packages if not any(map(entry.match, _NOT_IN_VLLM))}
        return self.archive(VLLM, _VLLM, files | {"model": model}, inputs=[ROOT / "requirements.lock", model])

    def archive(self, name, dockerfile, files, inputs=None):
        digest = hashlib.sha256(f"{name} {dockerfile}".encode())
        for top in inputs or files.values():
            for file in sorted((top, *top.rglob("*"))):
                if file.is_file() and file.suffix != ".pyc":
                    digest.update(file.name.encode() + file.read_bytes())
        archive = self.folder / f"{digest.hexdigest()[:16]}.tar"
        if not archive.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                context = Path(scratch, "context")
                context.mkdir()
                (context / "Dockerfile").write_text(dockerfile)
                for target, source in files.items():
                    (context / target).parent.mkdir(exist_ok=True)
                    if source.is_dir():
                        shutil.copytree(source, context / target, copy_function=link)
                    else:
                        link(source, context / target)
                self.build(context, name, Path(scratch, "image.tar"))
                Path(scratch, "image.tar").rename(archive)
        return archive
