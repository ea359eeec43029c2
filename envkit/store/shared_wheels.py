"""The shared wheel caches that the config names. A fault in one is a warning, and never fails a build."""

import logging
from collections.abc import Sequence
from pathlib import Path

from envkit.model.stack import SHIPPED_PREFIX
from envkit.plan import Compile
from envkit.store.cache import Cache
from envkit.store.wheel_stores import Record, WheelStore, open_store
from envkit.support.errors import EnvkitError, FetchError, InputError
from envkit.support.files import remove, sha256_file

log = logging.getLogger(__name__)


def _from_local_files(jobs: Sequence[Compile]) -> set[str]:
    """The names of the jobs whose results may hold the user's own code. Each job follows what it needs."""
    names: set[str] = set()
    for job in jobs:
        archive = job.source.archive
        is_local = archive and archive.origin == "local" and not archive.path.startswith(SHIPPED_PREFIX)
        if is_local or names.intersection(job.source.needs):
            names.add(job.name)
    return names


class SharedWheels:
    def __init__(self, cache: Cache, jobs: Sequence[Compile]) -> None:
        self._private = set() if cache.config.share_local_wheels else _from_local_files(jobs)
        stores = [open_store(location, cache) for location in cache.config.wheel_caches]
        self._stores = [store for store in stores if not (cache.offline and store.remote)]
        self._unreadable: set[str] = set()
        self._unwritable: set[str] = set()
        self._damaged: set[tuple[str, str]] = set()

    def take(self, name: str, key: str, folder: Path) -> Record | None:
        """Copies a verified wheel into the empty `folder`, from the first cache that has one."""
        for store in self._stores:
            if store.location not in self._unreadable and (record := self._take(store, name, key, folder)):
                log.info("Took %s from %s", name, store.location)
                return record
            for path in folder.iterdir():
                remove(path)
        return None

    def _take(self, store: WheelStore, name: str, key: str, folder: Path) -> Record | None:
        try:
            record = store.get(name, key, folder)
            if record and (record.name, record.key) != (name, key):
                raise InputError("It was compiled from other inputs.")
            if record and sha256_file(folder / record.file) != record.sha256:
                raise InputError("It does not match its sha256.")
        except (OSError, EnvkitError) as error:
            if isinstance(error, OSError | FetchError) and getattr(error, "cause", "") != "hash-mismatch":
                self._unreadable.add(store.location)
                log.warning("Cannot read the wheel cache %s: %s", store.location, _reason(error))
            else:
                self._damaged.add((store.location, key))
                log.warning("Ignoring %s in the wheel cache %s: %s", name, store.location, _reason(error))
            return None
        return record

    def give(self, record: Record, wheel: Path) -> None:
        """Stores the wheel in each cache that lacks it, or whose copy `take` found damaged."""
        if record.name in self._private:
            return
        for store in self._stores:
            if store.location in self._unreadable | self._unwritable:
                continue
            try:
                wanted = (store.location, record.key) in self._damaged or not store.has(record)
                if wanted and sha256_file(wheel) == record.sha256:
                    store.put(record, wheel)
                    self._damaged.discard((store.location, record.key))
                    log.info("Shared %s in %s", record.name, store.location)
            except (OSError, EnvkitError) as error:
                self._unwritable.add(store.location)
                log.warning("Cannot write to the wheel cache %s: %s", store.location, _reason(error))


def _reason(error: OSError | EnvkitError) -> str:
    return error.message if isinstance(error, EnvkitError) else f"{error.strerror or error}."
