import dataclasses
import json
import signal
import socket

import pytest

from tests.builder.faults.harness import start, strays, strike, wait_until
from tests.helpers.tiny import tiny_lock

FOR_EVER = """
import subprocess, sys, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(9999)"], start_new_session=True)
print("now asleep", flush=True)
time.sleep(9999)
"""
KILLED = {
    "compiler": """subprocess.run(["gcc", "-wrapper", "sh,-c,kill -9 $$", "-c", "module.c"], check=True)""",
    "backend": "os.kill(os.getpid(), 9)",
}


def with_sources(first, **preludes):
    user = first.clone()
    return dataclasses.replace(user, lock=tiny_lock(user.folder / "stack", **preludes))


def is_asleep(user):
    return any("now asleep" in path.read_text() for path in user.root.glob("logs/*"))


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_compile_and_all_that_it_started_die_with_envkit(first, number):
    user = with_sources(first, tiny=FOR_EVER)
    with strays() as living:
        child = start(user, "build", user.lock)
        assert wait_until(lambda: is_asleep(user), child), child.communicate()
        strike(child, number)
        child.communicate(timeout=120)
    assert not living
    assert number == signal.SIGKILL or (child.returncode, user.leftovers()) == (130, [])


def test_a_failed_compile_stops_the_others(first):
    user = with_sources(first, endless=FOR_EVER, tiny="raise RuntimeError('out of luck')\n")
    with strays() as living:
        errors = user.envkit("build", user.lock, status=1, timeout=300).stderr
    assert "Compiling tiny failed" in errors and "out of luck" in errors
    assert not living and not user.leftovers()


@pytest.mark.parametrize("victim", KILLED)
def test_after_a_kill_for_memory_the_compile_is_tried_with_fewer_jobs(first, victim):
    user = with_sources(
        first, tiny=f"import os, subprocess\nif os.environ['MAX_JOBS'] != '1': {KILLED[victim]}\n"
    )
    done = user.envkit("build", user.lock, "--compile-only", "tiny", env={"ENVKIT_JOBS": 2})
    assert "killed for memory. Trying again with 1 job" in done.stderr


def test_a_kill_for_memory_with_one_job_is_named(first):
    user = with_sources(first, tiny=f"import subprocess\n{KILLED['compiler']}\n")
    error = user.json("build", user.lock, env={"ENVKIT_JOBS": 1}, status=1)["error"]
    assert error["cause"] == "compiler-oom-killed"


def test_a_setup_script_reaches_no_network_home_or_cache_entry(first):
    user = first.clone(without=("wheels",))
    home, entry = user.folder / "home", user.root / "wheels/other"
    for folder in (home, entry):
        folder.mkdir(parents=True)
        (folder / "file").write_text("unchanged")
    with socket.create_server(("127.0.0.1", 0)) as server:
        tries = [f"socket.create_connection({server.getsockname()})", "open('/usr/include/stdio.h', 'a')"]
        tries += [f"open('{folder}/file', '{mode}')" for folder in (home, entry) for mode in "rw"]
        prelude = "import socket\nfailed = 0\n"
        prelude += "".join(f"try: {attempt}\nexcept OSError: failed += 1\n" for attempt in tries)
        lock = tiny_lock(user.folder / "stack", tiny=f"{prelude}raise RuntimeError(f'{{failed}} failed')\n")
        errors = user.envkit("build", lock, env={"HOME": home}, status=1).stderr
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert f"{len(tries)} failed" in errors
    assert [path.read_text() for folder in (home, entry) for path in folder.iterdir()] == ["unchanged"] * 2
    assert list(user.root.glob("wheels/*")) == [entry]


def test_eight_builds_on_one_cache_that_is_being_pruned_compile_each_package_once(first):
    user = with_sources(first, one="", two="")
    builds = [start(user, "build", user.lock, "--out", user.out / str(it % 4), "--json") for it in range(8)]
    assert wait_until(lambda: list(user.root.glob("logs/*")), builds[0])
    assert user.json("cache", "prune", "--all", "--no-wait", status=1)["error"]["cause"] == "cache-in-use"
    pruning = start(user, "cache", "prune", "--older-than", "1h")
    outputs = [child.communicate() for child in (*builds, pruning)]
    assert [child.returncode for child in (*builds, pruning)] == [0] * 9, outputs
    results = [json.loads(output) for output, _ in outputs[:8]]
    assert sorted(name for result in results for name in result["compiled"]) == ["one", "two"]
    assert len({result["images"][0]["digest"] for result in results}) == 1
    assert not user.leftovers()
