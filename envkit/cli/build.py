from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from envkit import build
from envkit.cache import Cache
from envkit.cli.terminal import JsonFlag, PlatformOption, emit
from envkit.config import load_config
from envkit.errors import InputError
from envkit.image.pack import FORMATS, Format
from envkit.model import did_you_mean
from envkit.project import choose_platform, open_locked


def parse_formats(text: str) -> list[Format]:
    words = [word.strip() for word in text.lower().split(",")]
    for word in words:
        if word not in FORMATS:
            raise InputError(
                f"Unknown format '{word}'.{did_you_mean(word, FORMATS)}",
                remedy="Use oci, sif or squashfs, or several with commas.",
            )
    return sorted((kind for kind in FORMATS if kind in words), key=words.index)


def command(
    context: typer.Context,
    reference: Annotated[
        str | None,
        typer.Argument(metavar="STACK", help="A shipped name, or the path of a definition or a lock."),
    ] = None,
    platform: PlatformOption = None,
    formats: Annotated[
        str, typer.Option("--format", help="Any of oci, sif and squashfs, with commas.")
    ] = "oci",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where images go. Default: the cache.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(help="Build with docker, podman, apptainer or nix instead.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Build the stack in this bundle, offline.")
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
    if engine and (offline or bundle or slurm or fetch_only or compile_only):
        raise InputError("With --engine, only --platform, --format and --out apply.", remedy="Drop --engine.")
    context.with_resource(cache.in_use())
    if bundle:
        from envkit.share.bundle import bundle_platform, open_bundle

        locked, platform, offline = open_bundle(bundle, cache), bundle_platform(bundle, platform), True
    if reference:
        locked = open_locked(reference, cache, offline=offline)
    elif not bundle:
        raise InputError("Name a stack, or give --bundle.", remedy="`envkit list` shows the shipped ones.")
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

        build_on_slurm(str(locked.path), cpu, cache, site)
    if engine:
        from envkit.engines import build_with_engine

        images = build_with_engine(engine.lower(), locked, cpu, cache, kinds, out)
        compiled, cached = [source.name for source in locked.lock.sources_for(cpu)], []
    else:
        built, images = build.build(locked, cpu, cache, kinds, out, offline=offline)
        compiled, cached = built.compiled, built.cached
    if json:
        emit({"images": [asdict(image) for image in images], "compiled": compiled, "cached": cached})
    else:
        print(*(f"{image.path}  {image.digest}" for image in images), sep="\n")
