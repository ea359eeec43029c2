"""envkit export"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from envkit.cli.terminal import JsonFlag, PlatformOption, StackArgument, emit


def command(
    stack: StackArgument,
    form: Annotated[
        Literal["pylock", "requirements", "cyclonedx", "wheels"],
        typer.Option("--format", case_sensitive=False, help="What to write."),
    ],
    out: Annotated[Path, typer.Option("--out", metavar="PATH", help="The file, or for wheels the folder.")],
    platform: PlatformOption = None,
    variants: Annotated[
        bool, typer.Option("--variants", help="Label CUDA wheels with their GPUs (PEP 825, a draft).")
    ] = False,
    offline: Annotated[bool, typer.Option("--offline", help="Use only the cache.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a pylock.toml, hashed requirements, a CycloneDX SBOM or the compiled wheels, for one platform."""
    from envkit.cache import Cache
    from envkit.config import load_config
    from envkit.export.formats import export
    from envkit.project import choose_platform, open_locked

    cache = Cache(load_config())
    locked = open_locked(stack, cache, offline=offline)
    cpu = choose_platform(locked.lock, platform)
    with cache.in_use():
        files = export(locked, cpu, form, out, cache, variants=variants, offline=offline)
    if as_json:
        emit({"format": form, "platform": cpu, "files": files})
    else:
        print("\n".join(f"Wrote {file}" for file in files) or "This stack compiles no wheels.")
