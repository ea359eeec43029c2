"""Locks what a build would download: a recipe's `downloads`, and Rust's toolchain and crates."""

from collections.abc import Sequence

from envkit.model import definition
from envkit.model.lock import File, Package, Source, Use
from envkit.model.platforms import CPUS, Cpu
from envkit.model.recipe import Download
from envkit.resolve import conda
from envkit.resolve.sets import Sets
from envkit.resolve.sources import pin_git
from envkit.store.downloads import CONNECTIONS, Downloader
from envkit.support import parallel
from envkit.support.errors import FetchError, InputError

CRATES = "crates"


def _kept(source: Source, sets: Sets) -> dict[str, Package]:
    old = sets.old.select(Use.downloads(source.name)) if sets.old else []
    return {} if sets.upgrades_name(source.name) else {package.name: package for package in old}


def _named(name: str, version: str, file: File) -> Package:
    return Package(name=name, version=version, **file.model_dump())


def lock_downloads(source: Source, wanted: Sequence[Download], downloader: Downloader, sets: Sets) -> None:
    def lock(download: Download) -> Package:
        if not download.git:
            file = downloader.measure("url", download.url or "")
            return _named(download.name, file.sha256[:12], file)
        origin = definition.Origin(git=download.git, rev=download.rev.removeprefix("origin/"))
        commit = pin_git(origin, None, downloader).commit
        return _named(download.name, commit[:12], downloader.measure("git", f"{download.git}@{commit}"))

    kept = _kept(source, sets)
    try:
        sets.add(Use.downloads(source.name), [kept.get(it.name) or lock(it) for it in wanted])
    except FetchError as error:
        message = f"The build of {source.name} has a download, which the lock must hold. {error.message}"
        raise FetchError(message, remedy=error.remedy, cause=error.cause) from None


def lock_crates(source: Source, crates: Sequence[Sequence[str]], downloader: Downloader, sets: Sets) -> None:
    """Cargo.lock has each crate's hash, and not its size, so a new one is downloaded."""
    kept = _kept(source, sets)

    def lock(crate: Sequence[str]) -> Package:
        name, version, sha256 = crate
        path = f"{name}/{name}-{version}.crate"
        if not ((file := kept.get(f"{name}-{version}")) and file.sha256 == sha256):
            url = next(downloader.addresses.urls(File(origin=CRATES, path=path, size=0, sha256=sha256)))
            file = _named(f"{name}-{version}", version, downloader.measure(CRATES, path, url))
        if file.sha256 != sha256:
            raise FetchError(f"{path} does not have the sha256 that Cargo.lock lists.", cause="hash-mismatch")
        return file

    sets.add(Use.downloads(source.name), parallel.each(lock, crates, CONNECTIONS))


def lock_rust(source: Source, target: Cpu, channel: conda.Channel, sets: Sets) -> None:
    """For each CPU that has it, so that either can build. Only the target's is required."""
    for host in CPUS:
        use = Use.rust(host, target)
        names = list(
            dict.fromkeys(["rust", *(f"rust-std-{cpu}-unknown-linux-gnu" for cpu in (host, target))])
        )
        packages = sets.previous(use, conda.ORIGIN)
        if not packages and (compiler := channel.newest(host, ["rust"], "1")):
            packages = channel.newest(host, names, compiler[0].version) or []
        if not packages and host == target:
            raise InputError(
                f"{source.name} is written in Rust, and {conda.ORIGIN} has no Rust for {target}.",
                remedy="Choose a version that has a wheel, or move `exclude-newer`.",
            )
        sets.add(use, packages)
