"""Files that earlier releases wrote must keep opening. Never make these again: add a folder for each release.

`tiny.bundle` is `envkit bundle --no-envkit` of `tiny.lock` with its packages taken out, to keep it small.
In 0.2, the few packages that every lock must have are one-byte stand-ins.

From 0.3 on, `tiny.bundle.xz` is the bundle of the whole lock. Its public packages take 138 MB, so their bytes
are zeros here, and the test puts them back.
"""

import lzma
import shutil
import tarfile
from pathlib import Path

import pytest

from envkit.model.lock_file import read_lock
from envkit.model.locked import current_lock
from envkit.model.platforms import host_cpu
from envkit.model.stack import load_stack
from envkit.plan import make_plan
from envkit.share.bundle import bundle_platform, open_bundle
from envkit.store.downloads import Downloader
from tests.helpers import envkit
from tests.helpers.tiny import locked

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("release-*"))


def releases_with(name):
    found = [release for release in RELEASES if (release / name).exists()]
    assert found
    return pytest.mark.parametrize("release", found, ids=lambda path: path.name)


@releases_with("tiny.toml")
def test_a_definition_still_matches_its_lock(release):
    lock = current_lock(load_stack(str(release / "tiny.toml")))
    assert list(lock.python_versions("x86_64")) == ["six", "tiny"]


@releases_with("project")
def test_a_project_still_matches_its_lock_in_each_environment(release):
    for environment, names in {"train": ["six"], "eval": ["six", "tabulate"]}.items():
        lock = current_lock(load_stack(str(release / "project/pyproject.toml"), environment))
        assert list(lock.python_versions("x86_64")) == names


@releases_with("mamba.toml")
def test_a_cuda_stack_still_opens_and_plans_for_both_cpus(release):
    definition = load_stack(str(release / "mamba.toml")).definition
    for cpu in definition.platforms:
        plan = make_plan(read_lock(release / "mamba.lock"), cpu, "x86_64")
        assert {job.name for job in plan.compiles} == {"causal-conv1d", "mamba-ssm"}


@releases_with("tiny.bundle")
def test_a_bundle_still_opens(release, cache, monkeypatch):
    monkeypatch.setattr("envkit.share.bundle.host_cpu", lambda: "x86_64")
    opened = open_bundle(release / "tiny.bundle", cache)
    assert (opened.name, bundle_platform(release / "tiny.bundle")) == ("tiny", "x86_64")
    with tarfile.open(
        Downloader.of(cache.configured(offline=True), opened).source_archive(opened.lock.sources[0])
    ) as source:
        assert source.getnames() == ["source/pyproject.toml", "source/tiny.py"]


@pytest.mark.slow
@pytest.mark.skipif(host_cpu() != "x86_64", reason="the bundle has x86_64's compilers")
@releases_with("tiny.bundle.xz")
def test_a_bundle_still_builds_offline(release, warm_cache, tmp_path):
    stack = locked(release / "tiny.lock")
    public = {f"blobs/{package.sha256}": package for package in stack.lock.packages}
    with lzma.open(release / "tiny.bundle.xz") as packed, (tmp_path / "tiny.bundle").open("w+b") as bundle:
        shutil.copyfileobj(packed, bundle)
        bundle.seek(0)
        with tarfile.open(fileobj=bundle) as archive:
            members = [member for member in archive if member.name in public]
        for member in members:
            bundle.seek(member.offset_data)
            bundle.write(Downloader.of(warm_cache, stack).fetch(public[member.name]).read_bytes())
    empty = {"env": {"ENVKIT_CACHE_DIR": tmp_path / "cache"}, "cwd": tmp_path}
    envkit("build", "--offline", "--bundle", "tiny.bundle", "--out", ".", **empty)
    done = envkit(
        "run", "tiny-x86_64.oci", "--", "python", "-c", "import six, tiny; print(tiny.NAME)", **empty
    )
    assert done.stdout == "tiny\n"
