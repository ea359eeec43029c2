import json
import os
import subprocess
import tarfile

import pytest

from envkit.model.config import Config
from envkit.model.lock import AddedFile, File, Git, Program
from envkit.model.lock_file import read_lock, write_lock
from envkit.model.platforms import CPUS, host_cpu
from envkit.share.bundle import bundle_platform, open_bundle, write_bundle
from envkit.share.portable import TOP
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.support.errors import InputError
from envkit.support.files import sha256_file
from tests.helpers import envkit, envkit_json, require
from tests.helpers.tiny import flip, locked, tiny_lock

(OTHER_CPU,) = set(CPUS) - {host_cpu()}


@pytest.fixture(scope="module")
def small(tmp_path_factory, warm_cache):
    """A bundle of only the smallest packages and a git source: it opens, but would not build."""
    folder = tmp_path_factory.mktemp("small")
    lock = read_lock(tiny_lock(folder))
    git = ["git", "-C", folder / "tiny", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"], ["rev-parse", "HEAD"]):
        commit = subprocess.run([*git, *words], check=True, capture_output=True, text=True).stdout.strip()
    origin = {"archive": None, "git": Git(url=(folder / "tiny").as_uri(), commit=commit)}
    packages = tuple(package for package in lock.packages if package.size < 30_000)
    changes = {"sources": (lock.sources[0].model_copy(update=origin),), "packages": packages}
    write_lock(lock.model_copy(update=changes), folder / "tiny.lock")
    write_bundle(locked(folder / "tiny.lock"), host_cpu(), folder / "small", warm_cache, with_envkit=False)
    return folder / "small"


def test_a_machine_with_no_network_cache_or_envkit_builds_the_same_image(tmp_path):
    """The bundle's own envkit runs where the checkout, its environment and every route are hidden."""
    (image,) = envkit_json("build", "hello-cuda-slim", "--out", tmp_path / "here")["images"]
    (there := tmp_path / "there").mkdir()
    printed = envkit("bundle", "hello-cuda-slim", "--out", there / "hello.bundle").stdout
    unpack, build = (line.strip() for line in printed.splitlines()[1:])
    assert build.startswith(f"./{TOP}/envkit build")
    system = [
        word for name in ("usr", "bin", "lib", "lib64") for word in ("--ro-bind-try", *[f"/{name}"] * 2)
    ]
    machine = [require("bwrap"), "--unshare-net", *system, "--dev", "/dev", "--bind", "/proc", "/proc"]
    machine += ["--tmpfs", "/tmp", "--bind", there, "/home", "--chdir", "/home"]
    done = subprocess.run(
        [*machine, "sh", "-c", f"{unpack} && {build} --json"],
        env={"PATH": "/usr/bin:/bin", "HOME": "/home"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["compiled"], result["images"][0]["digest"]) == (["hello-cuda"], image["digest"])


def test_added_files_and_the_sources_of_programs_travel_too(small, cache, tmp_path):
    lock = open_bundle(small, cache).lock
    (tmp_path / "train.yaml").write_text("lr: 1")
    digest = sha256_file(tmp_path / "train.yaml")
    added = AddedFile(
        target="/etc/t.yaml", file=File(origin="local", path="train.yaml", size=5, sha256=digest)
    )
    git = lock.sources[0].git.model_copy(update={"tag": "v1"})
    program = Program(name="tool", git=git, build="make", toolchain="c")
    write_lock(lock.model_copy(update={"added_files": (added,), "programs": (program,)}), tmp_path / "a.lock")
    write_bundle(locked(tmp_path / "a.lock"), host_cpu(), tmp_path / "a", cache, with_envkit=False)
    (tmp_path / "train.yaml").unlink()
    other = Cache(Config(cache_dir=tmp_path / "other"))
    store = Downloader.of(other.configured(offline=True), open_bundle(tmp_path / "a", other))
    assert store.fetch(added.file).read_text() == "lr: 1"
    assert (store.checkout(git.url, git.commit, "v1") / "source.tar").is_file()


def test_opening_fills_the_cache_with_files_and_checkouts(small, cache):
    opened = open_bundle(small, cache)
    assert (opened.name, opened.lock) == ("tiny", read_lock(small.with_name("tiny.lock")))
    with tarfile.open(
        Downloader.of(cache.configured(offline=True), opened).source_archive(opened.lock.sources[0])
    ) as source:
        assert "source/setup.py" in source.getnames()
    with tarfile.open(small) as archive:
        blobs = {name.removeprefix("blobs/") for name in archive.getnames() if name.startswith("blobs/")}
    assert blobs and set(os.listdir(cache.root / "blobs")) == blobs


def test_opening_again_mends_a_damaged_file(small, cache):
    open_bundle(small, cache)
    blob = next((cache.root / "blobs").iterdir())
    blob.write_bytes(flip(whole := blob.read_bytes()))
    open_bundle(small, cache)
    assert blob.read_bytes() == whole


def test_a_flipped_bit_in_any_member_is_reported_even_with_a_warm_cache(small, cache, tmp_path):
    open_bundle(small, cache)
    with tarfile.open(small) as archive:
        _, *members = archive.getmembers()
    for member in members:
        data = bytearray(small.read_bytes())
        data[member.offset_data + member.size // 2] ^= 1
        (tmp_path / "damaged").write_bytes(data)
        with pytest.raises(InputError, match=f"{member.name} does not match its sha256"):
            open_bundle(tmp_path / "damaged", cache)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: b"", "is not a bundle"),
        (lambda data: b"python = '3.12'\n" * 99, "is not a bundle"),
        (lambda data: data[:600], "manifest cannot be read"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data.replace(b'"format": 1', b'"format": 2', 1), "newer than this envkit"),
        (lambda data: data.replace(b'"name": "tiny"', b'"name": "../x"', 1), "name:"),
        (lambda data: data.replace(b'"blobs/', b'"../../', 1), "it lacks blobs/"),
    ],
)
def test_a_bad_bundle_is_refused_and_leaves_nothing_half_written(small, cache, tmp_path, change, words):
    (tmp_path / "bad").write_bytes(change(small.read_bytes()))
    with pytest.raises(InputError, match=words):
        open_bundle(tmp_path / "bad", cache)
    assert set(os.listdir(tmp_path)) <= {"bad", "cache"}
    assert not list(cache.root.glob("*/.*"))


def test_a_bundle_for_another_cpu_says_so(small, cache, warm_cache, tmp_path):
    with pytest.raises(InputError, match=f"not {OTHER_CPU}"):
        bundle_platform(small, OTHER_CPU)
    stack = locked(small.with_name("tiny.lock"))
    write_bundle(stack, OTHER_CPU, tmp_path / "other", warm_cache, host=OTHER_CPU, with_envkit=False)
    assert bundle_platform(tmp_path / "other") == OTHER_CPU
    with pytest.raises(InputError, match=f"for an {OTHER_CPU} machine"):
        open_bundle(tmp_path / "other", cache)


def test_a_bundle_that_cannot_be_made_keeps_the_last_one(tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "bundle").write_text("the last one")
    words = ("bundle", "hello-cuda-slim", "--offline", "--out", out / "bundle")
    assert "network is off" in envkit(*words, env={"ENVKIT_CACHE_DIR": tmp_path / "empty"}, status=1).stderr
    assert [path.read_text() for path in out.iterdir()] == ["the last one"]
