"""Choosing a runner that works on this machine."""

from collections.abc import Callable

from envkit.cache import Cache
from envkit.run.bubblewrap import Bubblewrap
from envkit.run.sandbox import Runner


def select_runner(cache: Cache, locked_bwrap: Callable[[], tuple[str, ...]]) -> Runner:
    """`locked_bwrap` fetches the lock's bubblewrap and gives the words that start it."""
    return Bubblewrap(locked_bwrap())
