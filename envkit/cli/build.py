from pathlib import Path
from typing import Annotated

import typer

from envkit.api.opening import open_cache
from envkit.api.stack import Stack
from envkit.cli.job import AccountOption, DirectiveOption, QueueOption, SiteOption, TimeOption
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, report
from envkit.support.errors import InputError


def command(
    context: typer.Context,
    reference: Annotated[
        str | None,
        typer.Argument(metavar="[STACK]", help="A shipped name, or the path of a definition or a lock."),
    ] = None,
    platform: PlatformOption = None,
    formats: Annotated[
        str, typer.Option("--format", metavar="LIST", help="Any of oci, sif and squashfs, with commas.")
    ] = "oci",
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where images go. Default: the cache.")
    ] = None,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="Build with docker, podman, apptainer or nix instead.")
    ] = None,
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Build the stack in this bundle, offline.")
    ] = None,
    fetch_only: Annotated[
        bool, typer.Option("--fetch-only", help="Only download, for a later --offline.")
    ] = False,
    compile_only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only compile this package.")
    ] = None,
    slurm: Annotated[bool, typer.Option("--slurm", help="Compile in parallel Slurm jobs.")] = False,
    site: SiteOption = None,
    account: AccountOption = None,
    queue: QueueOption = None,
    time: TimeOption = None,
    directive: DirectiveOption = None,
    json: JsonFlag = False,
    compression: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Of a SIF or squashfs: gzip (the default), or zstd, which old runtimes cannot read.",
        ),
    ] = None,
    environment: EnvironmentOption = None,
) -> None:
    """Build images from a stack's lock. A missing lock is made first; a stale one is refused."""
    if engine and (bundle or fetch_only or compile_only):
        raise InputError(
            "With --engine, only --platform, --format, --compression and --out apply.",
            remedy="Drop --engine.",
        )
    # A prune must not come between reading a bundle and building from it.
    context.with_resource((cache := open_cache()).in_use())
    if bundle:
        stack = Stack.from_bundle(bundle, platform=platform, cache=cache)
        platform, cache = stack.platform(), stack.cache
    if reference or not bundle:
        stack = Stack.open(reference, environment=environment, cache=cache)
    if fetch_only:
        stack.fetch(platform=platform)
        report({"images": [], "compiled": [], "cached": []}, json)
    elif compile_only:
        wheels = stack.compile(compile_only, platform=platform)
        report({"images": [], "wheels": wheels}, json, *wheels.values())
    else:
        built = stack.build(
            formats,
            out,
            platform=platform,
            engine=engine,
            slurm=slurm,
            site=site,
            account=account,
            queue=queue,
            time=time,
            directives=directive or (),
            compression=compression,
        )
        keys = ("platform", "format", "path", "digest", "compression")
        images = [{key: getattr(image, key) for key in keys} for image in built]
        lines = (f"{image.path}  {image.digest}" for image in built)
        report({"images": images, "compiled": built.compiled, "cached": built.cached}, json, *lines)
