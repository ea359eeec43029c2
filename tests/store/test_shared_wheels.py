import dataclasses
import hashlib
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from envkit.model.config import Config
from envkit.store.cache import Cache
from envkit.store.shared_wheels import SharedWheels
from envkit.store.wheel_stores import Record, open_store
from envkit.support.errors import InputError
from tests.helpers import free_port
from tests.helpers.registry import log_in, running_registry
from tests.helpers.tiny import flip

CONTENT = b"the bytes of a wheel"
RECORD = Record(
    name="tiny",
    file="tiny-1-py3-none-any.whl",
    sha256=hashlib.sha256(CONTENT).hexdigest(),
    inputs={"CPU": "x"},
)


@pytest.fixture(scope="module")
def registry():
    with running_registry() as running:
        yield running


@dataclasses.dataclass
class Team:
    folder: object

    def sharing(self, *locations, offline=False):
        config = Config(cache_dir=self.folder / os.urandom(4).hex(), wheel_caches=tuple(map(str, locations)))
        return SharedWheels(Cache(config).configured(offline=offline), ())

    def give(self, shared):
        (wheel := self.folder / os.urandom(4).hex()).write_bytes(CONTENT)
        shared.give(RECORD, wheel)

    def take(self, shared):
        (into := self.folder / os.urandom(4).hex()).mkdir()
        shared.take(RECORD.name, RECORD.key, into)
        return [path.read_bytes() for path in into.iterdir()]


@pytest.fixture
def team(tmp_path):
    return Team(tmp_path)


@pytest.mark.parametrize("where", ["folder", "registry"])
def test_a_colleague_compiles_nothing_and_gets_the_same_digest(first, registry, tmp_path, where):
    location = tmp_path / "wheels" if where == "folder" else f"{registry.host}/team/wheels"
    author, colleague = first.clone(), first.clone(without=("wheels", "assembled"))
    for user in (author, colleague):
        user.configure(f'share-local-wheels = true\nwheel-caches = ["{location}"]')
    assert author.build(env=registry.env, umask=0o077)["compiled"] == []
    result = colleague.build(env=registry.env)
    assert (result["compiled"], result["cached"], result["digest"]) == ([], ["tiny"], first.digest)


def test_a_wheel_from_a_local_folder_stays_private_by_default(first, tmp_path):
    first.clone().build(env={"ENVKIT_WHEEL_CACHES": tmp_path})
    assert not os.listdir(tmp_path)


def test_a_compiled_wheel_is_shared_and_fetch_only_takes_it(first, tmp_path):
    author, login_node = first.clone(without=("wheels",)), first.clone(only=("blobs",))
    for user in (author, login_node):
        user.configure(f'share-local-wheels = true\nwheel-caches = ["{tmp_path}"]')
    assert author.build()["compiled"] == ["tiny"]
    login_node.envkit("build", first.lock, "--fetch-only")
    assert os.listdir(login_node.root / "wheels") == os.listdir(author.root / "wheels")


@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o2770, 0o640), (0o1777, 0o644), (0o700, 0o600)])
def test_files_are_as_readable_as_the_folder_whatever_the_umask(team, tmp_path, folder_mode, file_mode):
    (folder := tmp_path / "wheels").mkdir()
    folder.chmod(folder_mode)
    before = os.umask(0o077)
    try:
        team.give(team.sharing(folder))
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()] == [file_mode] * 2


def test_writers_at_once_leave_one_whole_entry(team, tmp_path, caplog):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(team.give, [team.sharing(tmp_path / "wheels") for _ in range(32)]))
    assert len(os.listdir(tmp_path / "wheels")) == 2
    assert team.take(team.sharing(tmp_path / "wheels")) == [CONTENT]
    assert "Cannot" not in caplog.text


def _with(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("pattern", "change", "words"),
    [
        ("*.whl", flip, "does not match its sha256"),
        ("*.json", lambda data: data[:20], "is not a wheel's record"),
        ("*.json", _with(inputs={"CPU": "y"}), "other inputs"),
        ("*.json", _with(file="../outside.whl"), "file:"),
        ("*.json", _with(format=2), "newer than this envkit"),
    ],
)
def test_a_damaged_entry_is_ignored_and_then_replaced(team, tmp_path, caplog, pattern, change, words):
    team.give(shared := team.sharing(folder := tmp_path / "wheels"))
    (path,) = folder.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    assert team.take(shared) == []
    assert words in caplog.text
    assert not (tmp_path / "outside.whl").exists()
    team.give(shared)
    assert team.take(shared) == [CONTENT]


def test_a_damaged_blob_gives_way_to_the_next_cache(team, registry, tmp_path, monkeypatch, caplog):
    for name, value in registry.env.items():
        monkeypatch.setenv(name, value)
    team.give(shared := team.sharing(f"oras://{registry.host}/team/damaged", tmp_path / "wheels"))
    registry.blob_path(RECORD.sha256).write_bytes(flip(CONTENT))
    assert team.take(shared) == [CONTENT]
    assert "Ignoring tiny" in caplog.text


def test_caches_out_of_reach_are_one_warning_each(team, registry, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("envkit.in_image.common.retry.PAUSES", ())
    for name, value in log_in(tmp_path / "login", registry.host, "wrong-password").items():
        monkeypatch.setenv(name, value)
    shared = team.sharing(f"127.0.0.1:{free_port()}/a/b", f"{registry.host}/a/b", tmp_path / "not/mounted")
    for _ in range(2):
        assert team.take(shared) == []
        team.give(shared)
    reach, login, write = caplog.messages
    assert "Cannot reach" in reach and "refused the login" in login and "Cannot write" in write


def test_offline_skips_registries_and_keeps_folders(team, tmp_path, caplog):
    team.give(shared := team.sharing(f"127.0.0.1:{free_port()}/a/b", tmp_path / "wheels", offline=True))
    assert team.take(shared) == [CONTENT]
    assert "Cannot" not in caplog.text


@pytest.mark.parametrize("location", ["wheels", "team/wheels", "./wheels", "$UNSET/w", "localhost/a:1", ""])
def test_a_location_that_could_be_misread_is_refused(cache, location):
    with pytest.raises(InputError, match="wheel-caches"):
        open_store(location, cache)
