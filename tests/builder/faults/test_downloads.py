import hashlib
import random
import signal

import pytest

from envkit.model.lock import File, Git
from envkit.model.lock_file import read_lock, write_lock
from envkit.net import http
from envkit.net.addresses import Addresses
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support.errors import FetchError, InputError
from envkit.support.files import writer_id
from tests.builder.faults.harness import mirror, start, strays, strike, wait_until
from tests.helpers.tiny import flip, plan_of

DATA = random.Random(1).randbytes(100_000)


@pytest.fixture
def pauses(monkeypatch):
    """The back-offs, which are recorded and not waited for."""
    recorded = []
    monkeypatch.setattr("envkit.support.process.stopping.wait", recorded.append)
    return recorded


def fetch(server, cache):
    sha256 = hashlib.sha256(DATA).hexdigest()
    file = File(origin="url", path=f"{server.url}/big.whl", size=len(DATA), sha256=sha256)
    return Downloader(cache, Addresses(cache.config, {}, ""), cache.root).fetch(file)


def in_turn(*behaviours):
    """Each request gets the next behaviour, and then the whole file."""
    waiting = list(behaviours)
    return lambda asked: waiting.pop(0)(asked) if waiting else asked.send(DATA)


def test_a_download_that_is_cut_again_and_again_resumes_each_time(cache, pauses):
    with mirror(lambda asked: asked.send(DATA, most=10_000)) as server:
        assert fetch(server, cache).read_bytes() == DATA
    assert server.starts == list(range(0, len(DATA), 10_000))


def test_a_stalled_download_resumes(cache, pauses, monkeypatch):
    monkeypatch.setenv("ENVKIT_HTTP_TIMEOUT", "1")
    monkeypatch.setattr(http, "client", http.client.__wrapped__)
    with mirror(in_turn(lambda asked: (asked.send(DATA, most=500), asked.stall()))) as server:
        assert fetch(server, cache).read_bytes() == DATA
    assert server.starts[-1] == 500


def test_a_server_that_ignores_ranges_and_always_cuts_is_given_up(cache, pauses):
    def behave(asked):
        asked.start = 0
        asked.send(DATA, most=500)

    with mirror(behave) as server, pytest.raises(FetchError, match=r"Cannot fetch big\.whl"):
        fetch(server, cache)
    assert pauses == [0.5, 1, 2, 4]


def test_a_rate_limit_is_obeyed_and_a_busy_server_gets_longer_pauses(cache, pauses):
    busy = [lambda asked: asked.refuse(503)] * 2
    with mirror(in_turn(*busy, lambda asked: asked.refuse(429, Retry_After=7))) as server:
        assert fetch(server, cache).read_bytes() == DATA
    assert pauses == [0.5, 1, 7]


@pytest.mark.parametrize("wrong", [flip(DATA), DATA[:-1], DATA * 50], ids=["altered", "short", "long"])
def test_wrong_bytes_name_the_file_and_are_not_kept(cache, wrong):
    with mirror(lambda asked: asked.send(wrong)) as server, pytest.raises(FetchError, match="big") as raised:
        fetch(server, cache)
    assert raised.value.cause == "hash-mismatch"
    assert not [*cache.root.glob("blobs/*"), *cache.root.glob("downloads/*")]


@pytest.mark.parametrize(
    ("kind", "ending", "content"),
    [(kinds.BLOBS, "", flip(DATA)), (kinds.PARTIAL_DOWNLOADS, f".{writer_id()}", b"junk")],
    ids=["file", "part"],
)
def test_a_damaged_file_in_the_cache_is_fetched_again(cache, kind, ending, content):
    (cache.folder(kind) / f"{hashlib.sha256(DATA).hexdigest()}{ending}").write_bytes(content)
    with mirror(in_turn()) as server:
        assert fetch(server, cache).read_bytes() == DATA


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_stalled_download_can_be_interrupted_and_the_next_run_resumes_it(first, number):
    user, half = first.clone(only=("blobs",)), 1 << 17
    file = max((it for it in plan_of(user.lock).downloads() if it.origin == "debian"), key=lambda it: it.size)
    data = (user.root / "blobs" / file.sha256).read_bytes()
    partial = user.root / "downloads" / f"{file.sha256}.{writer_id()}"
    (user.root / "blobs" / file.sha256).unlink()
    with mirror(
        lambda asked: asked.send(data) if asked.start else (asked.send(data, half), asked.stall())
    ) as server:
        user.configure(f'[mirrors]\ndebian = "{server.url}"')
        child = start(user, "build", user.lock, "--fetch-only", env={"ENVKIT_HTTP_TIMEOUT": "9999"})
        assert wait_until(lambda: partial.exists() and partial.stat().st_size, child)
        strike(child, number)
        child.communicate(timeout=120)
        user.envkit("build", user.lock, "--fetch-only")
    assert server.starts[-1] > 0 and (user.root / "blobs" / file.sha256).read_bytes() == data


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_stalled_git_fetch_ends_with_envkit(first, number):
    user = first.clone(only=("blobs",))
    with mirror(lambda asked: asked.stall()) as server, strays() as living:
        lock = read_lock(user.lock)
        origin = {"archive": None, "git": Git(url=f"{server.url}/tiny", commit="1" * 40)}
        sources = (lock.sources[0].model_copy(update=origin),)
        write_lock(lock.model_copy(update={"sources": sources}), user.folder / "git.lock")
        child = start(user, "build", user.folder / "git.lock", "--fetch-only")
        assert wait_until(lambda: server.starts, child), child.communicate()
        strike(child, number)
        child.communicate(timeout=120)
    assert not living


@pytest.mark.parametrize("text", ["2m", "0", "-1", "nan"])
def test_a_bad_timeout_is_named(text, monkeypatch):
    monkeypatch.setenv("ENVKIT_HTTP_TIMEOUT", text)
    with pytest.raises(InputError, match="ENVKIT_HTTP_TIMEOUT"):
        http.client.__wrapped__()
