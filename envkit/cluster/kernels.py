"""Which caches of compiled kernels a job keeps for the next, and under which keys."""

import os
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit.cluster.job import Job
from envkit.in_image.common import layout
from envkit.in_image.running.kernels import Kernels
from envkit.model.image_info import ImageInfo
from envkit.model.lock import Lock
from envkit.overlays.checkouts import names_of
from envkit.overlays.laying import CHOSEN
from envkit.plan.kernel_keys import kernel_keys
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.job_files import writable
from envkit.support.files import sha256_json


def job_kernels(job: Job, lock: Lock, info: ImageInfo, cache: Cache) -> Kernels:
    """A cache that is compiled with files which the user may edit at any time stays on its node."""
    edited = _edited_packages(job, lock, info)
    added = job.container.env.get(CHOSEN, "").split()
    # ninja would take an object for current if it is newer than a snapshot's source, whatever that holds.
    moved = sorted([str(it.host), it.inside] for it in job.container.binds if str(it.host) != it.inside)
    keys = {}
    for variable, key in kernel_keys(lock, info).items():
        if not any(map(key.covers, edited)):
            more = moved if key.whole_image else [pin for pin in added if key.covers(pin.partition("==")[0])]
            keys[variable] = sha256_json([os.getuid(), key.digest, more])[:16]
    return Kernels(store=str(writable(cache).folder(kinds.KERNELS)), keys=keys, clean=job.clean_kernels)


def _edited_packages(job: Job, lock: Lock, info: ImageInfo) -> set[str]:
    """Those of the image that a checkout or a bind replaces."""
    site = layout.site_packages(info.python)
    names = {name for checkout in job.editable for name in names_of(checkout)}
    for inside in (Path(bind.inside) for bind in job.container.binds):
        if inside.is_relative_to(site):
            names.update(map(canonicalize_name, inside.relative_to(site).parts[:1]))
    # The module flashinfer comes from the package flashinfer-python.
    starts = tuple(f"{name}-" for name in names)
    return {name for name in lock.python_versions(info.platform) if f"{name}-".startswith(starts)}
