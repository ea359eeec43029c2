from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envkit import build
from envkit.cache import Cache
from envkit.cli.terminal import JsonFlag, PlatformOption, StackArgument, emit
from envkit.config import load_config
from envkit.errors import InputError
from envkit.model import did_you_mean
from envkit.project import choose_platform, open_locked


def parse_formats(text: str) -> list[build.Format]:
    words = [word.strip() for word in text.lower().split(",")]
    for word in words:
        if word not in build.FORMATS:
            raise InputError(
                f"Unknown format '{word}'.{did_you_mean(word, build.FORMATS)}",
                remedy="Use oci, sif or squashfs, or several with commas.",
            )
    return sorted((kind for kind in build.FORMATS if kind in words), key=words.index)


def command(
    reference: StackArgument,
    platform: PlatformOption = None,
    formats: Annotated[
        str, typer.Option("--format", help="Any of oci, sif and squashfs, with commas.")
    ] = "oci",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where images go. Default: the cache.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Use only the cache.")] = False,
    fetch_only: Annotated[
        bool, typer.Option("--fetch-only", help="Only download, for a later --offline.")
    ] = False,
    compile_only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only compile this package.")
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Compile in parallel Slurm jobs.")] = False,
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="The config's site profile, for --slurm.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Build images from a stack's lock. A missing lock is made first; a stale one is refused."""
    kinds, cache = parse_formats(formats), Cache(load_config())
    locked = open_locked(reference, cache, offline=offline)
    cpu = choose_platform(locked.lock, platform)
    if fetch_only:
        build.fetch(locked, cpu, cache)
        if json:
            emit({"images": [], "compiled": [], "cached": []})
        return
    if compile_only:
        wheels = build.compile_wheels(locked, cpu, cache, only=compile_only, offline=offline)
        if json:
            emit({"images": [], "wheels": wheels})
        else:
            print(*wheels.values(), sep="\n")
        return
    if slurm:
        from envkit.cluster import build_on_slurm

        build_on_slurm(reference, cpu, cache, site)
    built, images = build.build(locked, cpu, cache, kinds, out, offline=offline)
    if json:
        emit(
            {
                "images": [asdict(image) for image in images],
                "compiled": built.compiled,
                "cached": built.cached,
            }
        )
    else:
        print(*(f"{image.path}  {image.digest}" for image in images), sep="\n")
