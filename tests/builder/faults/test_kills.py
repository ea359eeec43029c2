"""`kill -9` and Ctrl-C at seeded points. With `-m slow -s`, pytest prints the counts of all 100."""

import contextlib
import os
import random
import signal
import time
from pathlib import Path

import pytest

from tests.builder.faults import stages
from tests.builder.faults.harness import start, strays, strike, wait_until

SEED = int(os.environ.get("ENVKIT_FAULT_SEED", 1))
POINTS = {
    stages.Lock: 20,
    stages.Fetch: 20,
    stages.Compile: 20,
    stages.PackOci: 10,
    stages.PackSif: 10,
    stages.Push: 20,
}


def at_work(stage, arguments):
    """Returns once envkit has the cache open, so that no point is spent on Python's start."""
    child = start(stage.user, *arguments, env=stage.env)

    def has_the_cache():
        with contextlib.suppress(OSError):
            return any("/in-use/" in os.readlink(fd) for fd in Path(f"/proc/{child.pid}/fd").iterdir())

    wait_until(has_the_cache, child)
    return child, time.monotonic()


def undisturbed(stage, arguments):
    child, began = at_work(stage, arguments)
    errors = child.communicate()[1]
    assert child.returncode == 0, errors
    return time.monotonic() - began


def hit(stage, chance, number, seconds):
    """Strikes a random share of `seconds` in. A run that ended first does not count, and is tried again."""
    share = chance.random()
    while True:
        arguments = stage.make_cold(chance)
        older = stage.result()
        with strays() as living:
            child, began = at_work(stage, arguments)
            if wait_until(lambda due=began + share * seconds: time.monotonic() > due, child):
                strike(child, number)
            errors = child.communicate()[1]
        if child.returncode:
            assert child.returncode in (-number, 128 + number) and "Traceback" not in errors, errors
            return arguments, older, living
        seconds *= 0.7


def suffer(kind, points, first, warm_cache):
    chance, faults, lost = random.Random(f"{SEED} {kind.__name__}"), [], 0
    with kind(first, warm_cache) as stage:
        seconds = undisturbed(stage, stage.make_cold(chance))
        expected = stage.result()
        for point in range(points):
            number = (signal.SIGKILL, signal.SIGINT)[point % 2]
            arguments, older, living = hit(stage, chance, number, seconds)
            between, finished = stage.result(), stage.finished_work()
            undisturbed(stage, arguments)
            redone = finished - stage.finished_work()
            lost += len(redone) + (between not in (older, expected))
            found = {
                "stray processes": living,
                "a broken result after the signal": between not in (older, expected),
                "another digest": stage.result() != expected or expected == older,
                "work done again": redone,
                "leftovers": stage.leftovers(),
            }
            if any(found.values()):
                faults.append((point, number.name, {what: seen for what, seen in found.items() if seen}))
    print(f"\n{kind.__name__}: {points} injected, {points - len(faults)} survived, {lost} results lost")
    assert not faults


@pytest.mark.parametrize("kind", [stages.Lock, stages.Fetch])
def test_the_next_run_after_a_kill_or_ctrl_c_gives_the_same_result(kind, first, warm_cache):
    suffer(kind, 2, first, warm_cache)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "points"), POINTS.items())
def test_a_hundred_kills_lose_nothing(kind, points, first, warm_cache):
    suffer(kind, points, first, warm_cache)
