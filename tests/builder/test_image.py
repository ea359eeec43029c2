"""The built-in builder, end to end."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from envkit.model.platforms import CPUS, host_cpu
from envkit.support import shipped
from tests.helpers import envkit, envkit_json
from tests.helpers.index import running_index, wheel
from tests.helpers.stacks import configured, define, write_files

(OTHER_CPU,) = set(CPUS) - {host_cpu()}


def digests(result):
    return {image["format"]: image["digest"] for image in result["images"]}


def test_one_lock_gives_one_digest_whatever_the_cache_folder_umask_and_time_zone(tmp_path, warm_cache):
    arguments = ("build", "hello-cuda-slim", "--format", "oci,sif,squashfs", "--out")
    first = envkit_json(*arguments, tmp_path / "first")
    # The second cache gets only the downloads, so all is unpacked, compiled and packed anew.
    envkit("build", "hello-cuda-slim", "--fetch-only")
    blobs = tmp_path / "other cache/v1/blobs"
    blobs.mkdir(parents=True)
    for blob in (warm_cache.root / "blobs").glob("[0-9a-f]*"):
        (blobs / blob.name).symlink_to(blob)
    env = {"ENVKIT_CACHE_DIR": tmp_path / "other cache", "TZ": "Asia/Tokyo", "PATH": "/absent", "CC": "false"}
    second = envkit_json(*arguments, "second", "--offline", env=env, cwd=tmp_path, umask=0o077)
    assert second["compiled"] == ["hello-cuda"]
    assert digests(second) == digests(first)
    sif = Path(second["images"][1]["path"])
    assert f"sha256:{hashlib.sha256(sif.read_bytes()).hexdigest()}" == digests(first)["sif"]
    again = envkit_json(*arguments, "second", "--offline", env=env, cwd=tmp_path)
    assert (again["compiled"], again["cached"]) == ([], ["hello-cuda"])


def test_the_image_has_what_a_job_needs_and_no_nvcc_or_driver():
    script = """
        test -s /etc/ssl/certs/ca-certificates.crt; test -s /opt/envkit/stack.lock
        grep -A1 -x 'Package: bash' /var/lib/dpkg/status | grep -q installed
        awk 'BEGIN {}'; cc --version; ! command -v nvcc
        python -c 'import ctypes, ssl, sqlite3; ctypes.CDLL("libibverbs.so.1")'
        test -z "$(find /usr /opt -name 'libcuda.so*' -not -path '/usr/local/nvidia/*')"
        if python -v -c 'import json' 2>&1 | grep -E 'stale|json/.*[.]py$' | grep -v matches; then exit 1; fi
    """
    envkit(
        "run",
        "hello-cuda",
        "--",
        "bash",
        "-euc",
        script.replace("! command -v nvcc", 'test -z "$(command -v nvcc)"'),
    )


def test_the_other_cpu_is_cross_compiled_and_runs_under_emulation():
    script = "import hello_cuda, subprocess; print(hello_cuda.targets()); subprocess.run(['uname', '-m'])"
    done = envkit("run", "hello-cuda-slim", "--platform", OTHER_CPU, "--", "python", "-uc", script)
    assert done.stdout.splitlines() == ["['sm_90']", OTHER_CPU]


def test_a_failed_compile_names_the_package_the_first_error_and_the_log(tmp_path):
    shutil.copytree(shipped.DEFINITIONS / "packages/hello-cuda/source", tmp_path / "source")
    write_files(tmp_path, {"source/silu.cu": "int first = undeclared;\nint second = also_undeclared;\n"})
    path = define(tmp_path, extends="hello-cuda-slim", sources={"hello-cuda": {"path": "source"}})
    message = envkit_json("build", path, "--out", tmp_path / "out", status=1)["error"]["message"]
    assert "hello-cuda" in message and '"undeclared"' in message and "also_undeclared" not in message
    assert "also_undeclared" in Path(message.split()[-1]).read_text()
    assert not list(tmp_path.glob("out/*"))


def test_a_file_with_the_wrong_hash_is_named_and_not_used(tmp_path):
    with running_index() as index:
        env = configured(tmp_path, mirrors={"pypi": index.url})
        index.add(wheel("lib", "1.0"))
        envkit("lock", path := define(tmp_path, dependencies=["lib"]), env=env)
        lock, right = path.with_suffix(".lock"), hashlib.sha256(wheel("lib", "1.0")[1]).hexdigest()
        lock.write_text(lock.read_text().replace(right, "0" * 64))
        error = envkit_json("build", path, "--out", tmp_path / "out", env=env, status=1)["error"]
    assert error["cause"] == "hash-mismatch" and "lib-1.0-py3-none-any.whl" in error["message"]
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["hello-cude"], "Did you mean 'hello-cuda'?"),
        (["hello-cuda", "--format", "sqashfs"], "Did you mean 'squashfs'?"),
        (["h100", "--platform", "aarch64"], "no aarch64 platform"),
        ([], "No stack was named"),
    ],
)
def test_bad_arguments_give_status_2(arguments, expected):
    assert expected in envkit("build", *arguments, status=2).stderr


def test_envkit_builds_from_its_own_wheel_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=shipped.DEFINITIONS.parent,
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as archive:
        archive.extractall(tmp_path / "site")
    (tmp_path / "empty").mkdir()
    options = {"cwd": tmp_path / "empty", "env": {"PYTHONPATH": tmp_path / "site"}}
    assert str(tmp_path / "site") in envkit("lock", "hello-cuda", "--check", **options).stdout
    installed = envkit_json("build", "hello-cuda", "--out", ".", **options)
    assert digests(installed) == digests(envkit_json("build", "hello-cuda"))
    assert os.listdir(tmp_path / "empty") == [f"hello-cuda-{host_cpu()}.oci"]
