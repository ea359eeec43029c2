"""Input past the documented limits is refused within a cap on memory and on CPU time."""

import gzip
import io
import resource
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.helpers import envkit

GIB = 1 << 30


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (GIB // 2, GIB // 2))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(
    ("name", "text", "size"),
    [
        ("a.toml", "", 8 * GIB),
        ("a.lock", "", 8 * GIB),
        ("a.toml", "a = " + "[" * 100_000, 0),
        ("a.toml", "a" + ".a" * 400_000 + " = 1", 0),
        ("a.lock", "a = " + "{a = " * 40 + "1" + "}" * 40, 0),
        ("a.lock", "".join(f"[b{number}{'.a' * 4000}]\n" for number in range(2000)), 0),
    ],
    ids=["large definition", "large lock", "deep array", "deep key", "deep lock", "many deep keys"],
)
def test_a_definition_or_lock_past_a_limit_is_refused(tmp_path, name, text, size):
    with (tmp_path / name).open("w") as out:
        out.write(text)
        out.truncate(size or len(text))
    assert "the limit of" in envkit("build", tmp_path / name, status=2, preexec_fn=capped).stderr


def _tar(name, size, kind=tarfile.REGTYPE, zeros=0):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return (
        gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(1024)) + gzip.compress(bytes(1 << 24)) * zeros
    )


def _zip(size):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("a/big", "")
        archive.infolist()[0].file_size = size
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("a.tar.gz", lambda: _tar("a/big", 65 * GIB)),
        ("a.tar.gz", lambda: _tar("a/" * 200 + "deep", 0)),
        ("a.tar.gz", lambda: _tar("header", GIB, tarfile.XHDTYPE, zeros=65)),
        ("a.zip", lambda: _zip(65 * GIB)),
    ],
    ids=["large file", "deep path", "large header", "large zip"],
)
def test_a_source_archive_past_a_limit_is_refused(tmp_path, name, make):
    (tmp_path / name).write_bytes(make())
    code = (
        "import pathlib, sys; from envkit.in_image.root.archives import *\n"
        "try: unpack_source(*map(pathlib.Path, sys.argv[1:]))\n"
        "except ArchiveError as error: print(error)"
    )
    command = [sys.executable, "-c", code, tmp_path / name, tmp_path / "source"]
    done = subprocess.run(command, preexec_fn=capped, capture_output=True, text=True)
    assert "the limit of" in done.stdout, done.stderr[-500:]
