"""Docker and Podman. Both go through their clients, since the `docker` library has no BuildKit."""

import functools
import gzip
import json
import os
import re
import shutil
import tarfile
from pathlib import Path
from typing import IO

from envkit.in_image.root import oci_writer
from envkit.model.platforms import NAMES
from envkit.render.engines.job import Job, installed, require_answer, unusable
from envkit.support import process
from envkit.support.errors import BuildError


def _has_buildkit(client: str) -> bool:
    """From version 23 the client leaves BuildKit to a plug-in."""
    built_in = re.search(r"version (19|20)\.", process.capture([client, "--version"]).stdout)
    return bool(built_in) or not process.capture([client, "buildx", "version"]).returncode


def find_docker() -> str:
    require_answer("docker", [installed("docker"), "version", "--format", "{{.Server.Version}}"])
    clients = filter(None, (shutil.which("docker", path=folder) for folder in os.get_exec_path()))
    if client := next(filter(_has_buildkit, clients), None):
        return client
    raise unusable("docker has no BuildKit: its buildx plug-in is not installed.")


def find_podman() -> str:
    require_answer("podman", [installed("podman"), "info"])
    return installed("podman")


def _build(client: str, job: Job, *options: str) -> str:
    tag = f"envkit/{job.name}:{job.cpu}"
    # The host's network reaches the proxies and mirrors that envkit itself would.
    words = [client, "build", *options, "--network=host", f"--platform=linux/{NAMES[job.cpu].debian}"]
    words += [
        f"--secret=id={path.name},src=../{job.secrets.name}/{path.name}" for path in job.secrets.iterdir()
    ]
    proxies = [name for name in os.environ if name.lower() in ("http_proxy", "https_proxy", "no_proxy")]
    words += [f"--build-arg={name}" for name in proxies]
    if job.jobs:
        words.append(f"--build-arg=JOBS={job.jobs}")
    job.run("Building", [*words, f"--tag={tag}", "."], {"DOCKER_BUILDKIT": "1"})
    return tag


def build_with_docker(client: str, job: Job) -> Path:
    loading = ["--load"] if not process.capture([client, "buildx", "version"]).returncode else []
    tag, saved = _build(client, job, "--progress=plain", *loading), job.scratch / "saved.tar"
    job.run("Saving the image", [client, "save", "--output", saved, tag])
    layout_from_archive(saved, job.scratch / "image")
    saved.unlink()
    return job.scratch / "image"


def build_with_podman(client: str, job: Job) -> Path:
    tag = _build(client, job, "--layers")
    job.run("Saving the image", [client, "push", "--quiet", tag, "oci:../image:latest"])
    return job.scratch / "image"


def layout_from_archive(saved: Path, folder: Path) -> None:
    """Every version of `docker save` writes a manifest.json, and only recent ones an OCI layout."""
    with tarfile.open(saved) as archive:

        def opened(name: str) -> IO[bytes]:
            if stream := archive.extractfile(name):
                return stream
            raise BuildError(f"`docker save` wrote no file {name}.")

        (image,) = json.load(opened("manifest.json"))
        layers = []
        for name in image["Layers"]:
            copy = functools.partial(shutil.copyfileobj, _plain(opened(name)))
            layers.append(oci_writer.add_layer(folder, copy)[0])
        oci_writer.add_image(folder, opened(image["Config"]).read(), layers)


def _plain(stream: IO[bytes]) -> IO[bytes] | gzip.GzipFile:
    """With containerd's image store, the layers come compressed."""
    compressed = stream.read(2) == b"\x1f\x8b"
    stream.seek(0)
    return gzip.GzipFile(fileobj=stream) if compressed else stream
