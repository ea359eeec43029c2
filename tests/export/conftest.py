"""hello-cuda's lock with a few small wheels added, which an index on loopback serves."""

import functools
import hashlib
import http.server
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from envkit.model.lock import Lock, Package, Use
from envkit.model.lock_file import read_lock, write_lock
from envkit.model.platforms import host_cpu
from envkit.model.recipe import Recipe
from envkit.support import shipped


def make_wheel(folder, name, version, files=None, tag="py3-none-any", requires=""):
    info = f"{name}-{version}.dist-info"
    files = {
        **(files or {f"{name}.py": ""}),
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for member, content in files.items():
            wheel.writestr(zipfile.ZipInfo(member), content)
    digest = hashlib.sha256(path.read_bytes()).hexdigest()
    (folder / "index.html").write_text(f'<a href="{path.name}#sha256={digest}">{path.name}</a>')
    return path


def locked_wheel(path, origin, where=None):
    name, version = path.name.split("-")[:2]
    return Package(
        name=name.replace("_", "-"),
        version=version,
        uses=(Use.image(host_cpu()),),
        origin=origin,
        path=where or path.name,
        size=path.stat().st_size,
        sha256=hashlib.sha256(path.read_bytes()).hexdigest(),
    )


@dataclass
class Stack:
    path: Path
    lock: Lock
    index: str
    env: dict


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def hello():
    return read_lock(shipped.LOCKFILES / "hello-cuda-slim.lock")


@pytest.fixture(scope="session")
def stack(hello, tmp_path_factory, warm_cache):
    from envkit.builder.builder import Builder
    from envkit.model.locked import Locked

    # Done first, while the real index still serves the toolchain.
    wheels = Builder(
        Locked("hello", hello, shipped.LOCKFILES / "hello.lock"), host_cpu(), warm_cache
    ).wheels()
    top = tmp_path_factory.mktemp("export")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=top))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    tool = {
        "plain.py": "def main():\n    print('ran')\n",
        "plain-1.0.dist-info/entry_points.txt": "[console_scripts]\nplain = plain:main\n",
    }
    with zipfile.ZipFile(wheels["hello-cuda"]) as compiled:
        library = compiled.read(next(name for name in compiled.namelist() if name.endswith(".so")))
    nvidia = {"nvidia/fake/include/fake.h": "", "nvidia/fake/lib/libenvkitfake.so.1": library}
    added = [
        locked_wheel(
            make_wheel(top / "simple/plain", "plain", "1.0", tool, requires="Requires-Dist: gone\n"), "pypi"
        ),
        locked_wheel(make_wheel(top / "simple/nvidia-fake", "nvidia_fake", "1.0", nvidia), "pypi"),
        locked_wheel(make_wheel(top / "team/private", "private", "2.0+cu130"), "index:team"),
        locked_wheel(
            path := make_wheel(top / "files", "direct", "3.0"), "url", f"{address}/files/{path.name}"
        ),
        locked_wheel(path := make_wheel(top / "vendor", "mine", "4.0"), "local", f"vendor/{path.name}"),
    ]
    # The index has a hello-cuda of the same version, which no installer may take for envkit's.
    make_wheel(
        top / "simple/hello-cuda", "hello_cuda", "1.0.0", tag=f"cp312-cp312-manylinux_2_17_{host_cpu()}"
    )
    runtime = {
        "env": {"FAKE_INCLUDE": "/usr/local/cuda/include"},
        "files": {"plain_data/Makefile": "default:\n"},
        "jit-caches": ["PLAIN_CACHE"],
        "system-packages": ["make"],
    }
    settings = {
        "indexes": {"team": f"{address}/team"},
        "env": {"GREETING": 'it\'s "é"\n$HOME', "LD_PRELOAD": "x"},
    }
    lock = hello.model_copy(
        update={
            "packages": (*hello.packages, *added),
            "recipes": hello.recipes | {"plain": Recipe.parse({"runtime": runtime}, "test")},
            "stack": hello.stack.model_copy(update=settings),
        }
    )
    write_lock(lock, top / "stack.lock")
    mirror = f"{address}/simple".replace("://", "://ada:s3cret@")
    (top / "config.toml").write_text(f'[mirrors]\npypi = "{mirror}"\n')
    yield Stack(top / "stack.lock", lock, f"{address}/simple", {"ENVKIT_CONFIG": top / "config.toml"})
    server.shutdown()
    server.server_close()


@pytest.fixture(scope="session")
def environment(stack, tmp_path_factory):
    from tests.helpers import envkit

    folder = tmp_path_factory.mktemp("env") / "my env"
    return folder, envkit("env", stack.path, folder, env=stack.env)
