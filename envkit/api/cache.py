"""Looking after the cache."""

from envkit.api.opening import open_cache
from envkit.cluster.schedulers import job_is_active
from envkit.store.cache import Cache
from envkit.store.inventory import Usage as Usage
from envkit.store.inventory import survey, usage
from envkit.store.prune import DEFAULT_AGE, Pruned, parse_age, parse_size, prune
from envkit.store.verify import Verified, verify


def cache_usage(cache: Cache | None = None) -> list[Usage]:
    """The size and number of files of each kind of entry, largest first."""
    return usage(survey(cache or open_cache()))


def prune_cache(
    cache: Cache | None = None,
    *,
    older_than: str | None = None,
    max_size: str | None = None,
    dry_run: bool = False,
    wait: bool = True,
    force: bool = False,
) -> Pruned:
    """Takes an age such as `8w` and a size such as `50GB`. With neither, it removes what is 30 days old.

    What running commands use is spared; without `wait`, any such command is an error. What jobs and saved
    scripts need is spared unless `force` is given.
    """
    size = None if max_size is None else parse_size(max_size)
    default_age = DEFAULT_AGE if size is None else None
    age = default_age if older_than is None else parse_age(older_than)
    return prune(
        cache or open_cache(),
        older_than=age,
        max_size=size,
        dry_run=dry_run,
        only_if_idle=not wait,
        job_is_active=None if force else job_is_active,
    )


def verify_cache(cache: Cache | None = None, *, dry_run: bool = False) -> Verified:
    """Reads every entry, and removes the damaged ones."""
    return verify(cache or open_cache(), dry_run=dry_run)
