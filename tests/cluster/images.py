"""The images of the test cluster. They are named under `localhost`, so that a wrong tag asks no registry."""

import hashlib
import io
import json
import shutil
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.cluster.builders import BASE
from tests.cluster.tools import ROOT, link

REPOSITORY = "localhost/latentwatch"
PAUSE, VLLM, PROMETHEUS = (f"localhost/latentwatch-test-{name}:1" for name in ("pause", "vllm", "prometheus"))
MODEL = "/model"
_NOT_IN_VLLM = ("*latentwatch*", "triton*", "pyarrow*", "*mypy*", "selenium*", "matplotlib*", "fontTools", "pip*")


class Images:
    """Each method gives the archive of an image. One that is in `folder`, from the same inputs, is not built again."""

    def __init__(self, build, folder):
        self.build, self.folder = build, folder

    def latentwatch(self, source, tag):
        used = [line[1:] for line in (source / ".dockerignore").read_text().split() if line.startswith("!")]
        files = [source / name for name in (".dockerignore", *used)]
        return self._built(f"{REPOSITORY}:{tag}", (source / "Dockerfile").read_text(), files)

    def pause(self):
        return self._built(PAUSE, f'FROM {BASE}\nUSER 65535\nENTRYPOINT ["sleep", "infinity"]', [])

    def prometheus(self):
        programs = {"prometheus": shutil.which("prometheus")}
        programs["alertmanager"] = shutil.which("alertmanager") or shutil.which("prometheus-alertmanager")
        files = {f"usr/local/bin/{name}": Path(path).resolve() for name, path in programs.items()}
        templates = "usr/share/prometheus/alertmanager"  # Debian's build has none built in
        for found in filter(Path.exists, (Path("/", templates), ROOT / ".tools" / templates)):
            files[templates] = found
        return self._layered(PROMETHEUS, files, files.values())

    def vllm(self, model):
        """This environment's CPU build of vLLM, with the model and without latentwatch."""
        assert sys.version_info[:2] == (3, 11), "vLLM's image takes the packages of .venv, which must be Python 3.11's"
        packages = Path(sysconfig.get_path("purelib")).iterdir()
        files = {f"opt/vllm/{entry.name}": entry for entry in packages if not any(map(entry.match, _NOT_IN_VLLM))}
        numa = f"usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libnuma.so.1"
        files[numa] = Path("/", numa).resolve()
        files["usr/local/bin/vllm"] = b'#!/bin/sh\nexec python -m vllm.entrypoints.cli.main "$@"\n'
        for folder in ("site-packages", "dist-packages"):  # Python's own image, and Debian
            files[f"usr/local/lib/python3.11/{folder}/vllm.pth"] = b"/opt/vllm\n"
        return self._layered(VLLM, files | {MODEL[1:]: model}, [ROOT / "requirements.lock", model])

    def _built(self, name, dockerfile, files):
        archive = self._path(f"{name} {dockerfile}", files)
        if not archive.exists():
            with self._staged(archive) as staged:
                context = staged.with_name("context")
                context.mkdir()
                (context / "Dockerfile").write_text(dockerfile)
                for source in files:
                    if source.is_dir():
                        shutil.copytree(source, context / source.name, copy_function=link)
                    else:
                        link(source, context / source.name)
                self.build(context, name, staged)
        return archive

    def _layered(self, name, files, inputs):
        """Adds files to the base image by hand, since a builder takes minutes over vLLM's tens of thousands."""
        archive = self._path(name, inputs)
        if not archive.exists():
            with (
                self._staged(archive) as staged,
                tarfile.open(self.pause()) as base,
                tarfile.open(staged, "w") as image,
            ):
                layer = _pack(staged.with_name("added.tar"), files)
                (manifest,) = json.load(base.extractfile("manifest.json"))
                config = json.load(base.extractfile(manifest["Config"]))
                with layer.open("rb") as content:
                    config["rootfs"]["diff_ids"].append(f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}")
                config["history"].append({})
                for path in manifest["Layers"]:
                    image.addfile(base.getmember(path), base.extractfile(path))
                image.add(layer, layer.name)
                _add(image, "config.json", json.dumps(config).encode())
                manifest = {"Config": "config.json", "RepoTags": [name], "Layers": [*manifest["Layers"], layer.name]}
                _add(image, "manifest.json", json.dumps([manifest]).encode())
        return archive

    def _path(self, recipe, inputs):
        digest = hashlib.sha256(recipe.encode())
        for top in inputs:
            for file in sorted((top, *top.rglob("*"))):
                if file.is_file() and file.suffix != ".pyc":
                    digest.update(file.name.encode() + file.read_bytes())
        return self.folder / f"{digest.hexdigest()[:16]}.tar"

    @contextmanager
    def _staged(self, archive):
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            yield Path(scratch, "image.tar")
            Path(scratch, "image.tar").rename(archive)


def _pack(path, files):
    """Packs files, folders and bytes so that any user can read and run them."""

    def public(member):
        member.uid, member.gid, member.mode = 0, 0, 0o755
        return None if member.name.endswith("torch/include") else member

    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT, copybufsize=2**20) as layer:
        for name, source in files.items():
            if isinstance(source, bytes):
                _add(layer, name, source)
            else:
                layer.add(source, name, filter=public)
    return path


def _add(archive, name, content):
    member = tarfile.TarInfo(name)
    member.size, member.mode = len(content), 0o755
    archive.addfile(member, io.BytesIO(content))
