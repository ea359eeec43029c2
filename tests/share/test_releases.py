"""Files that earlier releases wrote must keep opening. Never make these again: add a folder for each release.

`tiny.bundle` is `envkit bundle --no-envkit` of `tiny.lock` with its packages taken out, to keep it small.
From 0.2 on, the few packages that every lock must have are one-byte stand-ins.
"""

import tarfile
from pathlib import Path

import pytest

from envkit.model.lock_file import read_lock
from envkit.model.locked import current_lock
from envkit.model.stack import load_stack
from envkit.plan import make_plan
from envkit.share.bundle import bundle_platform, open_bundle
from envkit.store.downloads import Downloader

RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("release-*"))
assert RELEASES
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def test_a_definition_still_matches_its_lock(release):
    lock = current_lock(load_stack(str(release / "tiny.toml")))
    assert list(lock.python_versions("x86_64")) == ["six", "tiny"]


def test_a_cuda_stack_still_opens_and_plans_for_both_cpus(release):
    definition = load_stack(str(release / "mamba.toml")).definition
    for cpu in definition.platforms:
        plan = make_plan(read_lock(release / "mamba.lock"), cpu, "x86_64")
        assert {job.name for job in plan.compiles} == {"causal-conv1d", "mamba-ssm"}


def test_a_bundle_still_opens(release, cache, monkeypatch):
    monkeypatch.setattr("envkit.share.bundle.host_cpu", lambda: "x86_64")
    opened = open_bundle(release / "tiny.bundle", cache)
    assert (opened.name, bundle_platform(release / "tiny.bundle")) == ("tiny", "x86_64")
    with tarfile.open(
        Downloader.of(cache.configured(offline=True), opened).source_archive(opened.lock.sources[0])
    ) as source:
        assert source.getnames() == ["source/pyproject.toml", "source/tiny.py"]
