"""A channel with stand-ins for NVIDIA's forward-compatibility libraries, and stacks locked from it."""

import functools
import hashlib
import http.server
import io
import json
import shutil
import tarfile
import threading

import pytest

from envkit.model.lock_file import read_lock
from envkit.model.platforms import CPUS, NAMES, host_cpu
from envkit.plan import make_plan
from envkit.store.downloads import Downloader
from tests.helpers import envkit
from tests.helpers.libcuda import shared_library
from tests.helpers.stacks import configured, define
from tests.helpers.tiny import locked

RELEASES = {
    "570.124.06": None,
    "580.95.05": [535, 550, 565, 570, 575, 580],
    "595.45.04": [535, 570, 580, 595],
}
"""Each with the branches that its note lists."""


def add_package(folder, version, branches, build="0", depends=()):
    source = f"int branch(void) {{ return {version[:3]}; }}"
    if branches:
        note = json.dumps(json.dumps({"format": 1, "driver": branches}, separators=(",", ":")))
        source += f'const char note[] __attribute__((section(".note.cuda.fwd_compatibility"))) = {note};'
    record = {"name": "cuda-compat-impl", "version": version, "build": build, "build_number": int(build)}
    record |= {"depends": list(depends), "subdir": folder.name}
    files = {"info/index.json": json.dumps(record).encode(), "info/paths.json": b'{"paths": []}'}
    path = folder / f"cuda-compat-impl-{version}-{build}.tar.bz2"
    folder.mkdir(exist_ok=True)
    with tarfile.open(path, "w:bz2") as tar:
        for name in ("libcuda.so", "libnvidia-ptxjitcompiler.so"):
            library = shared_library(folder / "built", source, f"-Wl,-soname,{name}.1")
            files[f"cuda-compat/{name}.{version}"] = library.read_bytes()
            link = tarfile.TarInfo(f"cuda-compat/{name}.1")
            link.type, link.linkname = tarfile.SYMTYPE, f"{name}.{version}"
            tar.addfile(link)
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    data = path.read_bytes()
    return {path.name: record | {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}}


@pytest.fixture(scope="package")
def channel(tmp_path_factory):
    """The environment of a command that takes it for conda-forge."""
    top = tmp_path_factory.mktemp("channel")
    for subdir in ("noarch", *(NAMES[cpu].conda for cpu in CPUS)):
        (top / subdir).mkdir()
        packages = {}
        if subdir != "noarch":
            for version, branches in RELEASES.items():
                packages |= add_package(top / subdir, version, branches)
            packages |= add_package(top / subdir, "580.95.05", [540], "1", ["arm-variant * tegra"])
        (top / subdir / "repodata.json").write_text(
            json.dumps({"info": {"subdir": subdir}, "packages": packages})
        )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=top)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield configured(top, mirrors={"conda-forge": url, "debian-snapshot": ""})
        server.shutdown()


@pytest.fixture(scope="package")
def stack(tmp_path_factory, channel, warm_cache):
    """Locks a definition. Python keeps the pins of an earlier lock, since the channel does not list it."""
    first = define(tmp_path_factory.mktemp("first"), platforms=list(CPUS))
    envkit("lock", first)
    pins = first.with_suffix(".lock")
    plan = make_plan(read_lock(pins), host_cpu(), host_cpu())
    downloader = Downloader.of(warm_cache, locked(pins))
    for file in plan.downloads():
        if file.origin == "conda-forge":
            (channel["ENVKIT_CONFIG"].parent / file.path).symlink_to(downloader.fetch(file))

    def lock(status=0, **keys):
        path = define(tmp_path_factory.mktemp("stack"), platforms=list(CPUS), **keys)
        if keys.get("cuda") == "":
            path.write_text(path.read_text().replace('cuda = ""\n', ""))
        shutil.copy(pins, path.with_suffix(".lock"))
        return path, envkit("lock", path, env=channel, status=status).stderr

    return lock


@pytest.fixture(scope="package")
def for_565(stack):
    """CUDA 13.0, which by itself needs driver 580."""
    return stack(driver="565")[0]
