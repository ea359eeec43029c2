"""Kernels that one node compiled reach the next, whole, whatever happens to the writers."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import pytest

from envkit.in_image.running import kernel_store, kernels
from envkit.in_image.running.kernel_store import KernelStore
from tests.helpers import require
from tests.helpers.libraries import compile_to, write


@pytest.fixture
def task(tmp_path):
    """Runs a block as a task on a wiped node, and gives it the cache's folder."""
    jobs = itertools.count()

    @contextlib.contextmanager
    def start(key="key", clean=False, wiped=True, **env):
        if wiped:
            shutil.rmtree(tmp_path / "node", ignore_errors=True)
        env["ENVKIT_JIT_DIR"] = str(tmp_path / "node")
        settings = {"store": str(tmp_path / "store"), "keys": {"CACHE": key}, "clean": clean}
        with kernels.carried(settings, env, str(next(jobs))) as start.being_killed:
            yield Path(env.get("CACHE", ""))

    return start


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def archives(tmp_path):
    return list(tmp_path.glob("store/**/*.zip"))


def test_a_wiped_node_starts_with_the_kernels_at_the_same_path_and_saves_only_new_ones(task, tmp_path):
    with task() as first:
        write(first / "ab/one.ptx", "1")
    with task() as second:
        assert (second, files_in(second)) == (first, {"ab/one.ptx": b"1"})
    assert len(archives(tmp_path)) == 1
    with task() as third:
        write(third / "ab/two.ptx", "2")
    assert sorted(zipfile.ZipFile(path).namelist() for path in archives(tmp_path)) == [
        ["ab/one.ptx"],
        ["ab/two.ptx"],
    ]


@pytest.mark.parametrize("change", ["key", "flags", "gpu_models", "_cpu"])
def test_another_key_compiler_flag_gpu_or_cpu_misses_even_on_the_same_node(task, monkeypatch, change):
    with task() as cache:
        write(cache / "kernel", "old")
    if hasattr(kernels, change):
        monkeypatch.setattr(kernels, change, lambda *_: ["another"])
    with task(
        wiped=False, **{"key": {"key": "new"}, "flags": {"NVCC_APPEND_FLAGS": "-G"}}.get(change, {})
    ) as cache:
        assert files_in(cache) == {}


def test_a_cache_that_the_user_has_placed_is_left_alone(task, tmp_path):
    with task(CACHE=str(tmp_path / "mine")) as cache:
        write(cache / "kernel", "1")
    assert (cache, archives(tmp_path)) == (tmp_path / "mine", [])


def test_a_clean_start_also_leaves_later_jobs_clean_on_a_node_that_has_the_bad_kernel(task, tmp_path):
    with task() as cache:
        write(cache / "bad", "1")
    with task(clean=True, wiped=False) as cache:
        assert files_in(cache) == {}
        write(cache / "good", "2")
    for wiped in (False, True):
        with task(wiped=wiped) as cache:
            assert files_in(cache) == {"good": b"2"}
    assert len(archives(tmp_path)) == 1


def test_ninja_has_nothing_to_do_in_a_restored_build(task):
    def build(cache):
        return subprocess.check_output([require("ninja"), "-C", cache / "op"], text=True)

    with task() as cache:
        write(cache / "generated/op.c", "int op(void) { return 1; }")
        rule = "rule cc\n command = gcc -MD -MF $out.d -shared $in -o $out\n depfile = $out.d\n deps = gcc\n"
        write(cache / "op/build.ninja", f"{rule}build op.so: cc {cache}/generated/op.c\n")
        build(cache)
    with task() as cache:
        assert "no work to do" in build(cache)


def test_two_builds_of_one_folder_are_never_mixed(tmp_path):
    stores = [KernelStore(tmp_path / name, tmp_path / "store", "0") for name in "abc"]
    for store, names in zip(stores, (["a.o"], ["b.o", "sub/b.o"]), strict=False):
        store.restore()
        shutil.rmtree(store.local / "op", ignore_errors=True)
        for name in ("build.ninja", *names):
            os.utime(write(store.local / "op" / name, "text"), (len(names), len(names)))
        store.save()
    stores[2].restore()
    assert files_in(stores[2].local).keys() == {"op/build.ninja", "op/b.o", "op/sub/b.o"}


def test_what_a_killed_compiler_leaves_is_not_saved(task):
    with task() as cache:
        whole = compile_to(cache / "whole.so").read_bytes()
        (cache / "cut.so").write_bytes(whole[:-100])
        (cache / "no-header.so").write_bytes(bytes(64) + whole[64:])
        for name, text in {"cut.json": '{"a"', "empty.py": "", "tmp.pid_1/k": "1", "a.lock": "1"}.items():
            write(cache / name, text)
        write(cache / "building/build.ninja", "1")
        write(cache / "building/lock", "")
    write(cache / "left-by-another-job", "1")
    with task(wiped=False):
        pass
    with task() as cache:
        assert files_in(cache) == {"whole.so": whole}


def test_a_task_that_is_told_to_end_saves_while_its_command_still_runs(task, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "SETTLED_AFTER", 0)
    with task() as cache:
        write(cache / "finished", "1")
        time.sleep(0.05)
        task.being_killed()
        time.sleep(0.05)
        write(cache / "interrupted", "2")
        while not archives(tmp_path):
            time.sleep(0.01)
    with task() as cache:
        assert files_in(cache) == {"finished": b"1"}


def test_a_long_task_saves_as_it_runs(task, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "SETTLED_AFTER", 0)
    monkeypatch.setattr(kernels, "SAVE_EVERY", 0.02)
    with task() as cache:
        write(cache / "kernel", "1")
        while not archives(tmp_path):
            time.sleep(0.01)
    assert len(archives(tmp_path)) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-30], lambda data: data[:45] + b"xxxx" + data[49:]])
def test_a_damaged_archive_costs_only_its_own_kernels(task, tmp_path, damage):
    with task() as cache:
        write(cache / "lost", str(list(range(99))))
    (path,) = archives(tmp_path)
    with task() as cache:
        write(cache / "kept", "1")
    path.write_bytes(damage(path.read_bytes()))
    with task() as cache:
        assert files_in(cache) == {"kept": b"1"}
    assert not path.exists()


def test_kernels_that_other_users_could_have_written_are_not_loaded(task, tmp_path, capsys):
    with task() as cache:
        write(cache / "kernel", "1")
    archives(tmp_path)[0].parent.chmod(0o777)
    with task():
        assert not list(tmp_path.glob("node/**/kernel"))
    assert "Other users can write to" in capsys.readouterr().err


def test_a_store_that_is_pruned_under_a_job_is_made_again(task, tmp_path):
    with task() as cache:
        shutil.rmtree(tmp_path / "store")
        write(cache / "kernel", "1")
    with task() as cache:
        assert files_in(cache) == {"kernel": b"1"}


def test_a_store_that_outgrows_its_limit_starts_again(task, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_store, "MOST_BYTES", 1500)
    for name, expected in (("first", 1), ("second", 0)):
        with task() as cache:
            (cache / name).write_bytes(random.Random(name).randbytes(1000))
        assert len(archives(tmp_path)) == expected


def test_nodes_that_compiled_the_same_kernels_store_them_once(tmp_path):
    stores = [KernelStore(tmp_path / name, tmp_path / "store", "0") for name in "abc"]
    for store in stores:
        store.restore()
        write(store.local / "kernel", "1")
    assert [store.save() for store in stores] == [1, 0, 0]


def kernel(name):
    return {f"{name}/{file}": random.Random(name + file).randbytes(500) for file in ("__grp__k", "k.cubin")}


def start_writer(tmp_path, node, rounds):
    """A process with a node of its own, which notes each kernel once it is saved."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        store = KernelStore(tmp_path / f"node-{node}", tmp_path / "store", "0")
        store.restore()
        for name in (f"{node}-{number}" for number in rounds):
            (store.local / name).mkdir()
            for path, data in kernel(name).items():
                (store.local / path).write_bytes(data)
            store.save()
            (tmp_path / f"saved-{name}").touch()
        status = 0
    finally:
        os._exit(status)


def assert_all_saved_kernels_are_whole(tmp_path):
    store = KernelStore(tmp_path / "last", tmp_path / "store", "0")
    store.restore()
    names = set(os.listdir(store.local))
    assert names >= {path.name.removeprefix("saved-") for path in tmp_path.glob("saved-*")}
    assert files_in(store.local) == {path: data for name in names for path, data in kernel(name).items()}
    write(store.local / "one-more", "1")
    store.save()
    assert len(archives(tmp_path)) <= kernel_store.MOST_ARCHIVES
    return names


def test_32_writers_with_no_common_lock_lose_nothing(tmp_path):
    writers = [start_writer(tmp_path, node, range(3)) for node in range(32)]
    assert [os.waitpid(pid, 0)[1] for pid in writers] == [0] * 32
    assert len(assert_all_saved_kernels_are_whole(tmp_path)) == 96


@pytest.mark.slow
def test_the_store_survives_100_kills(tmp_path):
    chance = random.Random(0)
    for node in range(100):
        writer = start_writer(tmp_path, node, itertools.count())
        while node % 4 and not (tmp_path / f"saved-{node}-0").exists():
            time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.02))
        os.kill(writer, signal.SIGKILL)
        assert os.waitpid(writer, 0)[1] == signal.SIGKILL
        shutil.rmtree(tmp_path / f"node-{node}", ignore_errors=True)
    assert list(tmp_path.glob("store/.*.partial")), "no writer was killed in the middle of an archive"
    assert len(assert_all_saved_kernels_are_whole(tmp_path)) >= 75
