"""Fetching an image from a registry."""

from pathlib import Path

from envkit.api.opening import cache_for
from envkit.share import pull as pulling
from envkit.store.cache import Cache
from envkit.support.files import StrPath


def pull(
    reference: str,
    out: StrPath = ".",
    *,
    platform: str | None = None,
    plain_http: bool = False,
    cache: Cache | None = None,
    compression: str | None = None,
) -> pulling.Pulled:
    """Writes a SIF into the folder `out`. An OCI image is converted on the way."""
    cache = cache_for(cache)
    with cache.in_use():
        return pulling.pull(
            reference, Path(out), cache, platform=platform, plain_http=plain_http, compression=compression
        )
