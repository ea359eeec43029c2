from dataclasses import asdict
from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.diff import show
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument, emit
from envkit.support.errors import InputError


def command(
    reference: StackArgument,
    check: Annotated[
        bool, typer.Option("--check", help="Only test that the lock is current. No network.")
    ] = False,
    upgrade_package: Annotated[
        list[str] | None, typer.Option("--upgrade-package", "-P", metavar="P", help="Let this pin move.")
    ] = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", "-U", help="Let every pin move.")] = False,
    security: Annotated[
        bool, typer.Option("--security", help="Take Debian's security updates, and move nothing else.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would change, and write no lock.")
    ] = False,
    json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """Resolve a definition into a hashed lock, and say what changed. Pins of an existing lock are kept."""
    stack = Stack.open(reference, environment=environment)
    update, names = None, upgrade_package or ()
    if check and (security or dry_run):
        raise InputError("--check goes with no other way to lock.", remedy="Drop one of the options.")
    if check:
        lock = stack.lock(check=True, upgrade=upgrade, upgrade_packages=names)
    else:
        update = stack.update(upgrade=upgrade, upgrade_packages=names, security=security, dry_run=dry_run)
        lock = update.lock
    drift, changed = stack.drift(lock), bool(update and update.changed)
    if json:
        differences = update.environments if update else {}
        emit(
            {
                "path": stack.lock_path,
                "digest": f"sha256:{lock.digest}",
                "packages": [
                    {"name": name, "version": version, "platform": cpu}
                    for cpu in lock.stack.platforms
                    for name, version in lock.python_versions(cpu).items()
                ],
                "changes": list(map(asdict, update.difference.changes)) if update else [],
                "environments": {name: asdict(it) for name, it in differences.items() if name},
                "changed": changed,
                "drift": list(map(asdict, drift)),
            }
        )
        return
    listed = update.environments if update and (dry_run or not update.is_new) else {}
    for name, difference in listed.items():
        if difference.changes or difference.settings:
            print(f"In the environment {name}:\n" if name else "", end="")
            show(difference, as_json=False)
            print()
    if drift:
        print(f"Pins that differ from {drift[0].parent}")
        print_table(("Name", "Here", "There"), ((it.name, it.version, it.parent_version) for it in drift))
        print()
    verb = "Would write" if dry_run else "Wrote"
    print(f"{verb} {stack.lock_path}" if changed else f"{stack.lock_path} is current.")
