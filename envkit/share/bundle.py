"""One file with all that a build needs, for a machine with no network."""

import logging
from pathlib import Path

from envkit.model.lock_file import MAX_SIZE, dump_lock, read_lock
from envkit.model.locked import Locked
from envkit.model.platforms import Cpu, host_cpu, parse_cpu
from envkit.plan import Plan, make_plan
from envkit.share.bundle_format import (
    ENVKIT,
    FORMAT,
    LOCK,
    MANIFEST,
    Manifest,
    Member,
    Reader,
    reading,
    write_tar,
)
from envkit.share.portable import write_portable_envkit
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.downloads import Downloader, git_key, is_whole_checkout
from envkit.support import parallel, progress, space
from envkit.support.errors import InputError
from envkit.support.files import MIB, human_size, replacing, sha256_file, sha256_json
from envkit.support.version import __version__

log = logging.getLogger(__name__)

_GIT_FILES = ("source.tar", "commits", "sha256")


def write_bundle(
    locked: Locked,
    platform: Cpu,
    path: Path,
    cache: Cache,
    *,
    host: Cpu | None = None,
    with_envkit: bool = True,
) -> Manifest:
    """Downloads what the cache lacks. `host` is the CPU that will build, by default this machine's."""
    if path.exists() and not path.is_file():
        raise InputError(
            f"Will not replace {path}: it is not a regular file.", remedy="Give --out a file name."
        )
    plan, downloader = make_plan(locked.lock, platform, host or host_cpu()), Downloader.of(cache, locked)
    files = sorted(plan.downloads(), key=lambda file: file.sha256)
    needs = [(cache.config.cache_dir, file.size) for file in files if not downloader.has(file)]
    space.require_space([*needs, (path.parent, sum(file.size for file in files))], cache.root)
    with cache.in_use(), cache.scratch("bundle") as scratch, replacing(path) as staged:
        (scratch / LOCK).write_text(dump_lock(locked.lock))
        paths = {LOCK: scratch / LOCK}
        downloader.fetch_all(files)
        if with_envkit:
            write_portable_envkit(
                locked.lock, plan.host, downloader, paths.setdefault(ENVKIT, scratch / ENVKIT)
            )
        for git in filter(None, (job.source.git for job in plan.builds)):
            folder = downloader.checkout(git.url, git.commit, git.tag)
            paths |= {f"git/{folder.name}/{name}": folder / name for name in _GIT_FILES}
        members = {name: Member(size=at.stat().st_size, sha256=sha256_file(at)) for name, at in paths.items()}
        for file, blob in zip(files, parallel.each(downloader.fetch, files), strict=True):
            paths[f"blobs/{file.sha256}"] = blob
            members[f"blobs/{file.sha256}"] = Member(size=blob.stat().st_size, sha256=file.sha256)
        manifest = Manifest(
            format=FORMAT,
            envkit=__version__,
            name=locked.name,
            platform=platform,
            host=plan.host,
            members=members,
        )
        (scratch / MANIFEST).write_text(manifest.model_dump_json(indent=1))
        write_tar({MANIFEST: scratch / MANIFEST} | paths, staged)
    return manifest


def bundle_platform(path: Path, requested: str | None = None) -> Cpu:
    """The CPU of the image that the bundle builds, which `requested` must match."""
    with reading(path) as bundle:
        platform = bundle.manifest.platform
    if requested and (cpu := parse_cpu(requested)) != platform:
        raise InputError(
            f"{path} builds an image for {platform}, not {cpu}.",
            remedy=f"Leave out --platform, or make a bundle with --platform {cpu}.",
        )
    return platform


def open_bundle(path: Path, cache: Cache) -> Locked:
    """Verifies the whole bundle, and copies into the cache what an offline build of its lock needs."""
    with reading(path) as bundle, cache.in_use():
        manifest = bundle.manifest
        if manifest.host != host_cpu():
            raise InputError(
                f"{path} holds the compilers for an {manifest.host} machine, and this one is {host_cpu()}.",
                remedy=f"Make it again with `envkit bundle --build-on {host_cpu()}`.",
            )
        if manifest.envkit != __version__:
            log.warning("%s was made by envkit %s, whose images may differ.", path, manifest.envkit)
        if bundle.member(LOCK).size > MAX_SIZE:
            raise bundle.damaged(f"its lock is over the limit of {MAX_SIZE // MIB} MiB")
        size, name = sum(member.size for member in manifest.members.values()), f"{manifest.name}.lock"
        with progress.step(f"Reading {path.name}", size) as bundle.step:
            key = sha256_json([bundle.member(LOCK).sha256, name])
            lock_path = _copy(bundle, {name: LOCK}, kinds.BUNDLED_LOCKS, key, cache) / name
            lock = read_lock(lock_path)
            _copy_inputs(bundle, make_plan(lock, manifest.platform, manifest.host), cache)
            bundle.verify_the_rest()
            bundle.step.summary = f"Verified {path.name} ({human_size(size)})"
    return Locked(manifest.name, lock, lock_path, foreign=True)


def _copy_inputs(bundle: Reader, plan: Plan, cache: Cache) -> None:
    new = [file for file in plan.downloads() if not (cache.path(kinds.BLOBS) / file.sha256).exists()]
    space.require_space([(cache.config.cache_dir, sum(file.size for file in new))], cache.root)
    for file in plan.downloads():
        if bundle.member(name := f"blobs/{file.sha256}").sha256 != file.sha256:
            raise bundle.damaged(f"{file.filename} is not the file that its lock names")
        _copy(bundle, {"": name}, kinds.BLOBS, file.sha256, cache)
    for git in filter(None, (job.source.git for job in plan.builds)):
        key = git_key(git.commit, git.tag)
        # Two clones of one commit differ in their bytes, so the cache's own is no less whole.
        if not is_whole_checkout(cache.path(kinds.GIT) / key):
            _copy(bundle, {name: f"git/{key}/{name}" for name in _GIT_FILES}, kinds.GIT, key, cache)


def _copy(bundle: Reader, members: dict[str, str], kind: kinds.Kind, key: str, cache: Cache) -> Path:
    """Makes a cache entry of `members`, which are listed by their paths in it."""

    def make(staged: Path) -> None:
        for inside, name in members.items():
            (staged / inside).parent.mkdir(exist_ok=True)
            bundle.extract(name, staged / inside)

    return cache.entry(kind, key, make, lambda at: all(bundle.is_at(n, at / i) for i, n in members.items()))
