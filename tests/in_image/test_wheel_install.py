import contextlib
import io
import random
import subprocess
import sys
import zipfile

import pytest
import uv

from envkit.in_image.common import layout
from envkit.in_image.root import wheel_install
from envkit.in_image.root.unpack import Placement, unpack
from envkit.model.config import Config
from envkit.model.lock import Package
from envkit.net.addresses import Addresses
from envkit.plan import Part
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.store.package_trees import Trees
from envkit.support.errors import BuildError
from envkit.support.files import remove, sha256_file
from tests.helpers.index import wheel

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PLACEMENT = Placement("wheel", layout.site_packages(PYTHON))
ENTRY_POINTS = "tool-1.dist-info/entry_points.txt"
ORDINARY = {
    "tool/": "",
    "tool/__init__.py": "x = 1\n" * 50,
    "tool-1.data/scripts/plain": "#!python\nprint(1)\n",
    "tool-1.data/scripts/other": "#!/usr/bin/env python\r\nprint(1)\n",
    "tool-1.data/headers/tool.h": "",
}
ONCE_WRONG = {
    "tool-1.data/scripts/crlf": "#!python\r\nprint(1)\r\n",
    "tool-1.data/scripts/options": "#!pythonw -u\nprint(1)\n",
    "tool-1.data/data/bin/data": "#!python\n",
    "tool-1.data/data/lib64/libtool.so": "code",
    "tool-1.data/data/share/empty/": "",
    "tool/empty/": "",
}


def write_wheel(folder, files):
    name, data = wheel("tool", "1", files=files)
    (folder / name).write_bytes(data)
    return folder / name


def trees_in(folder):
    cache = Cache(Config(cache_dir=folder / "cache"))
    store = Downloader(cache, Addresses(cache.config, {}, "0"), folder / "stack.lock")
    return Trees(store, PYTHON, lambda: [sys.executable])


def part_of(file, origin="local"):
    package = Package(
        name="tool", version="1", origin=origin, path=file.name, size=1, sha256=sha256_file(file)
    )
    return Part("tool", "1", PLACEMENT, package)


def test_a_wheel_is_installed_as_uv_installs_it(tmp_path):
    file, theirs = write_wheel(tmp_path, ORDINARY | ONCE_WRONG), tmp_path / "venv"

    def run_uv(*arguments):
        subprocess.run(
            [uv.find_uv_bin(), "-q", "--no-config", "--no-cache", "--offline", *arguments], check=True
        )

    def listing(venv, python, ignored=()):
        return {
            str(path.relative_to(venv)): path.is_file()
            and (path.stat().st_mode & 0o100, path.read_bytes().replace(python.encode(), b"PYTHON"))
            for path in venv.rglob("*")
            if path not in ignored and not path.parent.name.endswith(".dist-info")
        }

    run_uv("venv", "--python", sys.executable, theirs)
    of_the_venv = {path for path in theirs.rglob("*") if not path.is_dir()} | {theirs / ".lock"}
    run_uv("pip", "install", "--python", theirs, file)
    unpack(PLACEMENT, file, tmp_path / "root")
    ours = tmp_path / "root/opt/venv"
    assert listing(ours, layout.PYTHON) == listing(theirs, f"{theirs}/bin/python", of_the_venv)
    assert (ours / "lib64").readlink() == (theirs / "lib64").readlink()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({ENTRY_POINTS: "tool = tool:main\n"}, "entry_points.txt cannot be read"),
        ({ENTRY_POINTS: "[console_scripts]\nno equals\n  more\n"}, "entry_points.txt cannot be read"),
        ({ENTRY_POINTS: b"[console_scripts]\n\xff = a:b\n"}, "entry_points.txt is not UTF-8"),
        ({ENTRY_POINTS: "[console_scripts]\n../../../x = a:b\n"}, "outside its folder"),
        ({"a": "", "a/b": ""}, "damaged"),
        ({"a" * 300: ""}, "damaged"),
        ({f"{'a' * 60}/{number}": "" for number in range(200)}, "RECORD is past the limit"),
    ],
)
def test_a_bad_wheel_is_refused_with_the_cause(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(wheel_install, "MAX_METADATA", 10_000)
    with pytest.raises(BuildError, match=f"Cannot unpack tool 1: .*{message}"):
        trees_in(tmp_path).get(part_of(write_wheel(tmp_path, files)))


@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_a_mutated_wheel_is_installed_or_refused_and_nothing_else(tmp_path, rounds):
    files = ORDINARY | ONCE_WRONG | {ENTRY_POINTS: "[console_scripts]\ntool = tool:main\n"}
    original = zipfile.ZipFile(write_wheel(tmp_path, files))
    chance, trees, refused = random.Random(13), trees_in(tmp_path), 0

    def mutated(data):
        data = bytearray(data)
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.choice([0, 1, 1, 1, 9])] = chance.choice(
                [chance.randbytes(1), b"\n ", b'"']
            )
        return bytes(data)

    for number in range(rounds):
        stream, in_metadata = io.BytesIO(), number % 3 == 0
        with zipfile.ZipFile(stream, "w", chance.choice([0, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])) as out:
            for name in original.namelist():
                data = original.read(name)
                changed = in_metadata and ".dist-info/" in name and chance.random() < 0.5
                out.writestr(zipfile.ZipInfo(name), mutated(data) if changed else data, out.compression)
        file = tmp_path / "mutated.whl"
        file.write_bytes(stream.getvalue() if in_metadata else mutated(stream.getvalue()))
        refused += 1
        with contextlib.suppress(BuildError):
            remove(trees.get(Part("tool", "1", PLACEMENT, None), file).folder)
            refused -= 1
    assert 0 < refused < rounds
