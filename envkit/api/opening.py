"""The cache that a call uses."""

from pathlib import Path

from envkit.model.config import load_config
from envkit.store.cache import Cache
from envkit.support.files import StrPath


def open_cache(folder: StrPath | None = None) -> Cache:
    """The cache that the user's config names, or the one in `folder`."""
    cache = Cache(load_config())
    return cache.configured(cache_dir=Path(folder).resolve()) if folder else cache


def cache_for(cache: Cache | None, offline: bool = False) -> Cache:
    chosen = cache or open_cache()
    return chosen.configured(offline=True) if offline else chosen
