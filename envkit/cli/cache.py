"""envkit cache"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated

import typer

from envkit.api.cache import Usage, cache_usage, prune_cache, verify_cache
from envkit.api.opening import open_cache
from envkit.cli.table import print_table
from envkit.cli.terminal import JsonFlag, emit, report
from envkit.in_image.common.redaction import redact
from envkit.support.files import human_size

command = typer.Typer(
    help="Show, prune or verify the cache.",
    add_completion=False,
)

DryRunFlag = Annotated[bool, typer.Option("--dry-run", help="Only report, and remove nothing.")]


@command.command()
def info(json: JsonFlag = False) -> None:
    """Show where the cache is and what it holds."""
    cache = open_cache()
    config, rows = cache.config, cache_usage(cache)
    inside, outside = [row for row in rows if row.in_cache], [row for row in rows if not row.in_cache]
    shared = [redact(location) for location in config.wheel_caches]
    if json:
        (size, files), (tmp_size, tmp_files) = _totals(inside), _totals(outside)
        places = {"path": config.cache_dir, "size": size, "files": files}
        places |= {"tmp": cache.likely_tmp, "tmp_size": tmp_size, "tmp_files": tmp_files}
        emit({**places, "kinds": [asdict(row) for row in rows], "wheel_caches": shared})
        return
    print(f"Cache: {config.cache_dir} ({_amount(inside)})")
    if outside or not cache.likely_tmp.is_relative_to(config.cache_dir):
        print(f"Unpacked on this machine: {cache.likely_tmp} ({_amount(outside)})")
    print(f"Shared wheel caches: {', '.join(shared) or 'none'}")
    if rows:
        groups = {row.group: _totals([it for it in rows if it.group == row.group]) for row in rows}
        largest_first = sorted(groups.items(), key=lambda group: group[1], reverse=True)
        print()
        print_table(
            ("WHAT", "SIZE", "FILES"), ((name, human_size(it[0]), it[1]) for name, it in largest_first)
        )


def _totals(rows: Sequence[Usage]) -> tuple[int, int]:
    return sum(row.size for row in rows), sum(row.files for row in rows)


def _amount(rows: Sequence[Usage]) -> str:
    size, files = _totals(rows)
    return f"{human_size(size)} in {files} files"


@command.command()
def prune(
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Remove what was unused this long, such as 12h or 8w.")
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Remove the least recently used, down to 50GB, say.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove everything that is not in use.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Do not spare what jobs and saved scripts need.")
    ] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Fail if a build or run uses the cache.")
    ] = False,
    dry_run: DryRunFlag = False,
    json: JsonFlag = False,
) -> None:
    """Remove what killed runs left and, by default, what was unused for 30 days."""
    size = "0" if everything else max_size
    done = prune_cache(older_than=older_than, max_size=size, dry_run=dry_run, wait=not no_wait, force=force)
    verb = "Would remove" if dry_run else "Removed"
    line = f"{verb} {len(done.removed)} entries ({human_size(done.freed)}), leaving {human_size(done.size)}."
    if done.in_use:
        line += f"\nKept {len(done.in_use)} that a running build or command may be using."
    if done.held:
        line += f"\nKept {len(done.held)} that a job or a saved script needs. --force removes those too."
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
