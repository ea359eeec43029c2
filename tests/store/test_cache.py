import os
import shutil
import subprocess
import sys
import time

import pytest

from envkit.model.config import Config
from envkit.store import kinds, places
from envkit.store.cache import Cache
from envkit.store.holds import hold
from envkit.store.inventory import survey, usage
from envkit.store.prune import parse_age, parse_size, prune
from envkit.store.verify import verify
from envkit.support import mounts, space
from envkit.support.errors import BuildError, InputError
from envkit.support.files import DAY, MIB, staging
from tests.helpers import envkit, envkit_json, require
from tests.helpers.tiny import flip, replace_bytes


def age(path, days):
    for it in (*(path.iterdir() if path.is_dir() else ()), path):
        os.utime(it, (time.time() - days * DAY,) * 2)
    return path


def add(cache, kind, key, days=0, link_to=None):
    """A folder that holds one megabyte, last used `days` ago."""

    def make(staged):
        staged.mkdir()
        if link_to:
            os.link(link_to / "data", staged / "data")
        else:
            (staged / "data").write_bytes(os.urandom(MIB))

    return age(cache.entry(kind, key, make), days)


def test_hard_links_count_once_and_looking_is_no_use(cache):
    add(cache, kinds.ROOTS, "a", 40, link_to=add(cache, kinds.TREES, "a", 40))
    found = [(it.kind, it.size // MIB, it.files) for it in usage(survey(cache))]
    assert found == [("trees", 1, 2), ("roots", 0, 1)]
    verify(cache, dry_run=True)
    assert len(prune(cache).removed) == 2


def test_prune_keeps_what_was_used_lately(cache):
    old, used = add(cache, kinds.TREES, "old", 31), add(cache, kinds.TREES, "used", 31)
    new = add(cache, kinds.TREES, "new", 9)
    cache.entry(kinds.TREES, "used", pytest.fail)
    assert prune(cache, dry_run=True).removed == [old] and old.exists()
    assert prune(cache).removed == [old] and not old.exists()
    assert prune(cache, older_than=parse_age("1w")).removed == [new] and used.exists()


def test_prune_to_a_size_takes_the_oldest_first_and_wheels_last(cache):
    wheel, tree = add(cache, kinds.WHEELS, "a", 9), add(cache, kinds.TREES, "a", 5)
    root, newest = add(cache, kinds.ROOTS, "a", 3, link_to=tree), add(cache, kinds.TREES, "b", 1)
    pruned = prune(cache, max_size=parse_size("2.5 MiB"))
    assert (pruned.removed, pruned.freed // MIB, pruned.size // MIB) == ([tree, root], 1, 2)
    assert prune(cache, max_size=0).removed == [newest, wheel]


def test_prune_bounds_the_kernels_and_removes_their_old_unfinished_files(cache, monkeypatch):
    monkeypatch.setattr(kinds, "ALL", (kinds.KERNELS._replace(limit=int(2.5 * MIB)),))
    oldest, *rest = (add(cache, kinds.KERNELS, str(days), days) for days in (5, 4, 3))
    (unfinished := rest[0] / ".a.partial").touch()
    age(unfinished, 2)
    assert prune(cache).removed == [oldest] and not unfinished.exists()


def test_prune_removes_leftovers_but_not_work_in_progress(cache):
    dead = [cache.folder(kinds.TREES) / ".abc.12345678.partial", cache.tmp / "scratch/tiny-12345678"]
    for path in dead:
        (path / "read-only").mkdir(0o500, parents=True)
    with cache.scratch("alive") as scratch, staging(cache.path(kinds.TREES) / "alive") as staged:
        staged.mkdir()
        assert set(prune(cache, max_size=0).removed) == set(dead)
        assert scratch.exists() and staged.exists() and not any(path.exists() for path in dead)


def test_another_node_s_work_in_progress_is_spared_for_a_day(cache):
    folder = cache.folder(kinds.BLOBS)
    for name, days in (("new", 0.9), ("old", 1.1)):
        for ending in ("partial", "0badcafe.claim"):
            (path := folder / f".{name}.12345678.{ending}").touch()
            age(path, days)
    prune(cache, max_size=0)
    assert {path.name.split(".")[1] for path in folder.iterdir()} == {"new"}


def test_prune_spares_only_what_a_running_command_has_used(cache):
    idle, used = add(cache, kinds.TREES, "idle", 1), add(cache, kinds.TREES, "used", 99)
    with cache.in_use():
        cache.entry(kinds.TREES, "used", pytest.fail)
        with pytest.raises(BuildError, match="is using"):
            prune(cache, only_if_idle=True)
        pruned = prune(cache, max_size=0)
        assert (pruned.removed, pruned.in_use) == ([idle], [used])
    assert prune(cache, max_size=0).removed == [used]


def test_an_entry_that_is_taken_up_during_a_prune_stays(cache):
    entry = add(cache, kinds.TREES, "a", 99)
    hold(cache, [add(cache, kinds.BLOBS, "b")]).submitted("slurm", "1")
    pruned = prune(cache, job_is_active=lambda *_: cache.touch(entry))
    assert (pruned.removed, pruned.in_use, entry.exists()) == ([], [entry], True)


@pytest.mark.parametrize(
    ("job_is_active", "script", "days", "kept"),
    [
        (True, False, 99, True),
        (False, False, 0, False),
        (False, True, 99, True),
        (None, False, 29, True),
        (None, False, 31, False),
    ],
)
def test_a_hold_lasts_as_long_as_its_job_or_script(cache, tmp_path, job_is_active, script, days, kept):
    entry = add(cache, kinds.IMAGES, "a", 99)
    made = hold(cache, [entry / "data", tmp_path], tmp_path / "job.sh")
    made.submitted("slurm", "7")
    age(made.record, days)
    if script:
        (tmp_path / "job.sh").touch()
    pruned = prune(cache, max_size=0, job_is_active=lambda *job: {("slurm", "7"): job_is_active}[job])
    assert (entry.exists(), made.record.exists(), pruned.held) == (kept, kept, [entry] * kept)
    prune(cache, max_size=0, job_is_active=None)
    assert not entry.exists()


def test_an_older_cache_keeps_its_downloads_and_wheels_and_loses_the_rest(cache):
    for name in ("blobs", "git", "wheels", "trees", "roots", "unpacked", "oci-layers", "uv", "tmp"):
        (cache.root / name / "a").mkdir(parents=True)
    # Those releases dated a use by the access time alone.
    os.utime(cache.root / "blobs/a", (time.time(), 0))
    prune(cache)
    assert sorted(path.parent.name for path in cache.root.glob("*/a")) == ["blobs", "git", "wheels"]


@pytest.mark.parametrize("is_folder", [True, False])
def test_the_first_writer_wins(cache, is_folder):
    def write(path, text):
        if is_folder:
            path.mkdir()
        (path / "file" if is_folder else path).write_text(text)

    def overtaken(staged):
        write(cache.path(kinds.LOGS) / "a", "first")
        write(staged, "second")

    path = cache.entry(kinds.LOGS, "a", overtaken)
    assert (path / "file" if is_folder else path).read_text() == "first"
    assert list(path.parent.iterdir()) == [path]


def test_a_new_cache_and_its_tmp_dir_are_private(tmp_path):
    cache = Cache(Config(cache_dir=tmp_path / "cache", tmp_dir=tmp_path / "tmp"))
    add(cache, kinds.BLOBS, "a")
    for folder in (cache.config.cache_dir, cache.root, cache.tmp):
        assert folder.stat().st_mode & 0o777 == 0o700


def test_unpacked_files_go_to_this_node_if_the_cache_is_on_the_network(cache, tmp_path, monkeypatch):
    (local := tmp_path / "local").mkdir()
    monkeypatch.setenv("TMPDIR", str(local))
    monkeypatch.setattr(
        mounts, "file_system", lambda path: "lustre" if cache.root in (path, *path.parents) else "xfs"
    )
    tree, blob = add(cache, kinds.TREES, "a"), add(cache, kinds.BLOBS, "a")
    assert (tree.is_relative_to(local), blob.is_relative_to(cache.root), cache.outlives_tmp) == (True,) * 3
    assert {row.kind: row.in_cache for row in usage(survey(cache))} == {"trees": False, "blobs": True}
    shutil.rmtree(cache.tmp)
    assert add(cache, kinds.TREES, "a") == tree and cache.tmp.stat().st_mode & 0o777 == 0o700
    assert set(prune(cache, max_size=0).removed) == {tree, blob}


def test_a_tmp_folder_that_is_a_link_is_not_used(tmp_path):
    root = tmp_path / "cache/v1"
    places.likely_tmp(root, tmp_path).symlink_to(tmp_path)
    with pytest.raises(BuildError, match="not this user's own"):
        places.choose_tmp(root, tmp_path)


def on_tmpfs(folder, options, script):
    folder.mkdir()
    mount = f'mount -t tmpfs -o {options} none "$0" && export ENVKIT_CACHE_DIR="$0/cache" && {script}'
    command = [require("unshare"), "-rm", "sh", "-c", mount, folder, sys.executable, "-m", "envkit"]
    return subprocess.run(command, capture_output=True, text=True)


def test_prune_works_with_no_inode_or_byte_left(tmp_path):
    fill = (
        "b=$0/cache/v1/blobs; mkdir -p $b; cat /dev/zero > $b/big; for i in $(seq 99); do touch $b/$i; done"
    )
    done = on_tmpfs(
        tmp_path / "disk", "nr_inodes=50,size=1m", f'{{ {fill}; "$@" cache prune --all && ls $b; }}'
    )
    assert done.returncode == 0 and done.stdout.endswith("leaving 0 B.\n"), done.stdout + done.stderr


def test_the_space_check_counts_files(tmp_path):
    room = space.free_files(tmp_path) or pytest.skip("This file system has no limit on files.")
    with pytest.raises(BuildError, match=r"room for \d+ more"):
        space.require_space([(tmp_path, 1, room), (tmp_path / "other", 1, room)], tmp_path)


@pytest.mark.parametrize("text", ["", "-1", "soon", "1e9", "5 parsecs"])
def test_what_is_no_age_or_size_is_refused(text):
    for parse in (parse_age, parse_size):
        with pytest.raises(InputError):
            parse(text)


def test_the_commands_report_and_leave_other_files_alone(cache):
    env = {"ENVKIT_CACHE_DIR": cache.config.cache_dir}
    add(cache, kinds.TREES, "a")
    (other := cache.config.cache_dir / "notes.txt").touch()
    assert "unpacked files  1 MB  2" in envkit("cache", "info", env=env).stdout
    assert envkit_json("cache", "info", env=env)["files"] == 2
    assert envkit_json("cache", "prune", "--all", env=env)["freed"] >= MIB
    assert other.exists() and not survey(cache)


def test_verify_finds_each_kind_of_damage_and_the_next_build_mends_it(first):
    user = first.clone(without=("roots",), own_trees=True)
    (wheel,) = user.root.glob("wheels/*/*.whl")
    (library,) = user.path("trees").glob("*/root/opt/venv/lib/*/site-packages/tiny.*.so")
    tree = user.path("trees") / library.relative_to(user.path("trees")).parts[0]
    blob = min(user.root.glob("blobs/*"), key=lambda path: path.stat().st_size)
    layer = next(user.root.glob("layers/*/blob"))
    for path in (wheel, library, blob, layer):
        replace_bytes(path, flip)
    found = user.json("cache", "verify", status=1)
    assert set(found["damaged"]) == set(map(str, (wheel.parent, tree, blob, layer.parent)))
    assert not any(map(os.path.exists, found["damaged"])) and not os.listdir(user.root / "assembled")
    result = user.build()
    assert (result["compiled"], result["digest"]) == (["tiny"], first.digest)
