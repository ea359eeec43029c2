"""A lock from an image or a bundle may be someone else's."""

import base64
from dataclasses import replace
from pathlib import Path

import pytest

from envkit.builder.builder import Builder
from envkit.in_image.common.locations import redirect
from envkit.model.lock import File
from envkit.model.platforms import host_cpu
from envkit.net import http, trust
from envkit.sandbox import lock_programs
from envkit.sandbox.lock_programs import LockPrograms
from envkit.store.downloads import Downloader
from envkit.support.errors import BuildError, InputError
from envkit.support.files import sha256_file
from tests.container.test_runners import SYSTEM
from tests.helpers import require
from tests.helpers.stacks import write_files
from tests.helpers.tiny import locked, tiny_lock


def test_a_locks_program_changes_only_what_it_is_given_to_write(cache, tmp_path):
    write_files(tmp_path, {"read/a": "old", "write/a": "old", "other/a": "old"})
    script = f"for name in read other write; do echo new > {tmp_path}/$name/a; done"
    reads = [tmp_path / "read", *(Path(bind.inside) for bind in SYSTEM)]
    LockPrograms(cache, foreign=False).run(
        [require("sh"), "-c", script], reads=reads, writes=[tmp_path / "write"], env={}, failure=""
    )
    assert [(tmp_path / name / "a").read_text() for name in ("read", "other", "write")] == [
        "old",
        "old",
        "new\n",
    ]


def test_with_no_sandbox_only_the_users_own_lock_runs_its_programs(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(lock_programs, "namespace_runner", lambda _: None)
    touch = [require("touch"), str(tmp_path / "ran")]
    monkeypatch.setenv("PATH", "")
    cache, nothing = cache.configured(runner="podman"), {"reads": [], "writes": [], "env": {}, "failure": ""}
    with pytest.raises(BuildError, match="only in a sandbox"):
        LockPrograms(cache, foreign=True).run(touch, **nothing)
    assert not (tmp_path / "ran").exists()
    LockPrograms(cache, foreign=False).run(touch, **nothing)
    assert (tmp_path / "ran").exists()


def test_an_images_own_ldconfig_does_not_run_on_the_host(cache, tmp_path):
    write_files(tmp_path, {"root/sbin/ldconfig": f"#!/bin/sh\ntouch {tmp_path}/ran\n"})
    (tmp_path / "root/sbin/ldconfig").chmod(0o755)
    tools = Builder(locked(tiny_lock(tmp_path / "stack")), host_cpu(), cache).tools
    with pytest.raises(BuildError, match="ldconfig failed"):
        tools.write_loader_cache(tmp_path / "root", host_cpu())
    assert not (tmp_path / "ran").exists()


def test_what_a_foreign_python_writes_is_never_used_for_the_users_own_lock(cache, tmp_path):
    own = locked(tiny_lock(tmp_path))
    builders = [Builder(it, host_cpu(), cache) for it in (own, replace(own, foreign=True))]
    part = next(part for part in builders[0].plan.image if part.bytecode and part.package)
    assert len({builder.tools.trees.key(part, part.package.sha256) for builder in builders}) == 2


def test_it_reads_only_its_own_folder_or_repository(cache, tmp_path):
    foreign = replace(locked(tiny_lock(tmp_path / "repo/stack")), foreign=True)
    write_files(tmp_path, {"private": "1", "repo/lib": "2"})
    (tmp_path / "repo/stack/link").symlink_to(tmp_path / "private")
    downloader = Downloader.of(cache, foreign)

    def fetch(origin, path, real):
        return downloader.fetch(File(origin=origin, path=path, size=1, sha256=sha256_file(tmp_path / real)))

    with pytest.raises(InputError, match="is not read"):
        fetch("local", "../lib", "repo/lib")
    (tmp_path / "repo/.git").mkdir()
    assert fetch("local", "../lib", "repo/lib").read_text() == "2"
    private = tmp_path / "private"
    for origin, path in [
        ("url", private.as_uri()),
        *(("local", it) for it in ("../../private", "link", str(private), f"envkit:{private}")),
    ]:
        with pytest.raises(InputError, match="is not read"):
            fetch(origin, path, "private")
    for url in (tmp_path.as_uri(), "helper://example.invalid/a"):
        with pytest.raises(InputError, match="The image's lock names"):
            downloader.checkout(url, "0" * 40, "")


@pytest.mark.parametrize("url", ["https://a.example.evil.example/x", "https://a.example@evil.example/x"])
def test_a_mirrors_login_stays_with_its_host(url):
    mirrors = {"https://a.example": "https://me:token@mirror.example"}
    assert redirect(url, mirrors) == url
    assert redirect("https://a.example/x", mirrors) == "https://me:token@mirror.example/x"


def test_netrc_gives_a_login_only_to_the_host_that_it_names(tmp_path, monkeypatch):
    write_files(
        tmp_path, {"netrc": "machine a.example login me password one\ndefault login me password two\n"}
    )
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with trust.uv_environment() as env:
        assert Path(env["NETRC"]).read_text() == "machine a.example login me password one\n"
    client = http.client()
    sent = [
        next(client.auth.auth_flow(client.build_request("GET", f"https://{host}.example/"))) for host in "ab"
    ]
    assert [it.headers.get("Authorization") for it in sent] == [
        f"Basic {base64.b64encode(b'me:one').decode()}",
        None,
    ]
