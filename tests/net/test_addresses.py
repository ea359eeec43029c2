"""Where files are looked for: by the built-in builder, and by both fetchers of a rendered recipe."""

import hashlib
import subprocess
import sys

import pytest

from envkit.model.config import Config
from envkit.model.lock import Package
from envkit.model.lock_file import read_lock
from envkit.model.platforms import host_cpu
from envkit.net import addresses as module
from envkit.net.addresses import Addresses
from envkit.render.addresses import address_words, public_addresses
from envkit.render.contents import _busybox
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader
from envkit.support import shipped
from envkit.support.errors import FetchError, InputError
from tests.builder.faults.harness import mirror
from tests.helpers.snapshots import running_debian
from tests.helpers.tiny import locked

THEN, NOW = "20260101T000000Z", "20270101T000000Z"
FOLDER = "pool/main/g/gcc-12"
DATA, TOKEN = b"the pinned file", "Zk3x9Qm2Lp7w"
PIN = Package(
    name="libstdc++6",
    version="1:12.2-1~deb12",
    origin="debian",
    path=f"{FOLDER}/libstdc++6_12.2-1~deb12_amd64.deb",
    size=len(DATA),
    sha256=hashlib.sha256(DATA).hexdigest(),
)


@pytest.fixture
def debian():
    with running_debian() as debian:
        other_cpu = f"debian/{PIN.path.replace('amd64', 'arm64')}"
        debian.states[THEN] = {other_cpu: b"for the other CPU", f"debian/{PIN.path}": DATA}
        debian.states[NOW] = {f"debian/{FOLDER}/libstdc++6_12.2-2_amd64.deb": b"its successor"}
        debian.epochs[PIN.name] = "1:"
        yield debian


@pytest.fixture(params=["built-in", "step", "busybox"])
def fetch(request, tmp_path, warm_cache):
    """Returns a file's bytes, or raises FetchError with all that the user would read."""

    def fetch(file, mirrors):
        cache, out = Cache(Config(cache_dir=tmp_path / "cache", mirrors=mirrors)), tmp_path / "out"
        addresses = Addresses(cache.config, {}, NOW)
        if request.param == "built-in":
            try:
                return Downloader(cache, addresses, tmp_path / "my.lock").fetch(file).read_bytes()
            except FetchError as error:
                raise FetchError(f"{error.message} {error.remedy}") from None
        (tmp_path / "addresses.txt").write_text(public_addresses(addresses, [file.origin], [file]))
        env = {"ENVKIT_ADDRESSES": str(tmp_path / "addresses.txt")}
        env["ENVKIT_MIRRORS"] = " ".join(
            word for word in address_words(addresses, ["debian"]) if TOKEN in word
        )
        if request.param == "step":
            (tmp_path / "entry").write_text(file.model_dump_json())
            command = [sys.executable, "-m", "envkit.in_image.rendered", "fetch", tmp_path / "entry", out]
        else:
            path = shipped.LOCKFILES / "hello-cuda-slim.lock"
            busybox = _busybox(read_lock(path), host_cpu(), Downloader.of(warm_cache, locked(path)))
            script, env["PATH"] = shipped.TEMPLATES / "bootstrap.sh", str(tmp_path)
            command = [busybox, "sh", script, "fetch", file.sha256, file.origin, file.path, out]
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        if done.returncode:
            assert TOKEN not in done.stderr and "Traceback" not in done.stderr
            raise FetchError(done.stderr)
        return out.read_bytes()

    return fetch


def test_a_pin_that_the_mirror_has_dropped_is_fetched_at_its_own_date(debian, fetch):
    assert fetch(PIN.model_copy(update={"snapshot": THEN}), debian.mirrors) == DATA
    assert debian.requests == [f"/mirror/debian/{PIN.path}", f"/snapshot/archive/debian/{THEN}/{PIN.path}"]


def test_a_pin_from_before_the_locks_only_date_is_found_by_its_name_and_version(debian, fetch):
    assert fetch(PIN, debian.mirrors) == DATA
    assert debian.requests[-1] == f"/snapshot/file/{hashlib.sha1(DATA).hexdigest()}"


def test_a_pin_that_is_nowhere_gets_the_command_that_moves_it(debian, fetch):
    del debian.states[THEN]
    with pytest.raises(FetchError, match=r"envkit lock (STACK|\S+/my.toml) --upgrade-package (NAME|libstdc)"):
        fetch(PIN, debian.mirrors)


def test_a_mirror_that_refuses_sends_nobody_to_the_snapshot_archive(debian, fetch):
    with mirror(lambda asked: asked.refuse(403)) as server, pytest.raises(FetchError, match="403") as refusal:
        fetch(PIN, debian.mirrors | {"debian": f"{server.url}/{TOKEN}/debian"})
    assert not debian.requests
    assert TOKEN not in refusal.value.message and "upgrade-package" not in refusal.value.message


def test_a_token_in_a_mirrors_query_is_sent_and_never_shown(debian, fetch, tmp_path):
    mirrors = {name: f"{url}/?sig={TOKEN}" for name, url in debian.mirrors.items()}
    assert fetch(PIN, mirrors) == DATA
    assert all(path.endswith(f"?sig={TOKEN}") for path in debian.requests)
    assert not [path for path in tmp_path.glob("addresses.txt") if TOKEN in path.read_text()]


def test_a_host_that_is_not_debian_asks_an_ordinary_mirror_before_the_snapshot_archive(monkeypatch):
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: {"ID": "rhel"})
    monkeypatch.setattr(module, "_apt_mirrors", module._apt_mirrors.__wrapped__)
    assert list(Addresses(Config(), {}, NOW).urls(PIN.model_copy(update={"snapshot": THEN}))) == [
        f"http://ftp.debian.org/debian/{PIN.path}",
        f"https://snapshot.debian.org/archive/debian/{THEN}/{PIN.path}",
    ]
    assert Addresses(Config(mirrors={"debian-snapshot": ""}), {}, NOW).bases("debian-security") == [
        "http://security.debian.org/debian-security"
    ]


def test_an_apt_repository_has_the_definitions_address_or_its_mirror():
    file, repositories = PIN.model_copy(update={"origin": "apt:site"}), {"site": "https://apt.example/repo/"}
    for mirrors, start in (
        ({}, "https://apt.example/repo"),
        ({"apt:site": "https://near.example/site"}, "https://near.example/site"),
        ({"https://apt.example/": "https://near.example/"}, "https://near.example/repo"),
    ):
        assert list(Addresses(Config(mirrors=mirrors), {}, NOW, repositories).urls(file)) == [
            f"{start}/{PIN.path}"
        ]
    with pytest.raises(InputError, match="apt repository 'site'"):
        Addresses(Config(), {}, NOW).bases("apt:site")


def test_uv_is_asked_for_the_public_index_once_for_a_cache(cache, monkeypatch):
    answers = ["https://index.example/simple"]
    monkeypatch.setattr("envkit.store.downloads.default_index", answers.pop)
    monkeypatch.setattr(module.index_settings, "default", lambda: "")
    for _ in range(2):
        downloader = Downloader(cache, Addresses(cache.config, {}, NOW), cache.root)
        assert downloader.addresses.bases("pypi") == ["https://index.example/simple"]


@pytest.mark.parametrize(
    ("foreign", "mirrors", "variables", "sent"),
    [
        (False, {}, {}, True),
        (True, {}, {}, False),
        (True, {"index:site": "https://site.example/simple"}, {}, True),
        (True, {}, {"UV_INDEX": "site=https://site.example/other"}, True),
        (True, {}, {"UV_INDEX": "site=https://elsewhere.example/simple"}, False),
    ],
)
def test_a_login_goes_only_to_a_host_that_the_user_named(monkeypatch, foreign, mirrors, variables, sent):
    for name, value in (variables | {"UV_INDEX_SITE_PASSWORD": "made-up-password"}).items():
        monkeypatch.setenv(name, value)
    found = Addresses(Config(mirrors=mirrors), {"site": "https://site.example/simple"}, "", foreign=foreign)
    assert ("made-up-password" in found.bases("index:site")[0]) == sent


def test_a_foreign_lock_cannot_name_a_folder_of_this_machine():
    with pytest.raises(InputError, match="file:///srv/simple"):
        Addresses(Config(), {"site": "file:///srv/simple"}, "", foreign=True).bases("index:site")
