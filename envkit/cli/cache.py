"""envkit cache"""

from dataclasses import asdict
from typing import Annotated

import typer

from envkit.api.cache import cache_usage, prune_cache, verify_cache
from envkit.api.opening import open_cache
from envkit.cli.table import print_table
from envkit.cli.terminal import JsonFlag, emit, report
from envkit.in_image.common.redaction import redact
from envkit.support.files import human_size

command = typer.Typer(
    help="Show, prune or verify the cache.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)

DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Only report, and remove nothing.")]


@command.command()
def info(json: JsonFlag = False) -> None:
    """Show where the cache is and what it holds."""
    cache = open_cache()
    config, kinds = cache.config, cache_usage(cache)
    size, tmp = sum(kind.size for kind in kinds), config.tmp_dir or cache.root / "tmp"
    shared = [redact(location) for location in config.wheel_caches]
    if json:
        listed = [asdict(kind) for kind in kinds]
        emit({"path": config.cache_dir, "tmp": tmp, "size": size, "kinds": listed, "wheel_caches": shared})
        return
    print(f"Cache: {config.cache_dir} ({human_size(size)})\nTemporary folders: {tmp}")
    print(f"Shared wheel caches: {', '.join(shared) or 'none'}")
    if kinds:
        print()
        print_table(("KIND", "ENTRIES", "SIZE"), ((it.kind, it.entries, human_size(it.size)) for it in kinds))


@command.command()
def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Remove what was unused this long, such as 12h or 8w.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Remove the least recently used, down to 50GB, say.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove everything.")] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Fail if a build or run uses the cache.")
    ] = False,
    dry_run: DryRunFlag = False,
    json: JsonFlag = False,
) -> None:
    """Remove what killed runs left and, by default, what was unused for 30 days. Waits for running builds."""
    size = "0" if everything else max_size
    done = prune_cache(older_than=older_than, max_size=size, dry_run=dry_run, wait=not no_wait)
    verb = "Would remove" if dry_run else "Removed"
    line = f"{verb} {len(done.removed)} entries ({human_size(done.freed)}), leaving {human_size(done.size)}."
    report(asdict(done), json, line)


@command.command()
def verify(dry_run: DryRunFlag = False, json: JsonFlag = False) -> None:
    """Read every entry, and remove the damaged ones. Exits with 1 if there were any."""
    done = verify_cache(dry_run=dry_run)
    if json:
        emit(asdict(done))
    else:
        print(*(f"damaged: {path}\n" for path in done.damaged), sep="", end="")
        print(f"Checked {done.checked} entries: {len(done.damaged)} damaged.")
        if done.damaged and not dry_run:
            print(f"Removed them and {len(done.derived)} made from them. The next build makes them again.")
    raise typer.Exit(bool(done.damaged))
