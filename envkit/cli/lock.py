from typing import Annotated

import typer

from envkit.cache import Cache
from envkit.cli.terminal import JsonFlag, StackArgument, emit
from envkit.config import load_config
from envkit.definition.stack import load_stack
from envkit.errors import InputError
from envkit.lock.file import write_lock
from envkit.project import current_lock


def command(
    reference: StackArgument,
    check: Annotated[
        bool, typer.Option("--check", help="Only test that the lock is current. No network.")
    ] = False,
    upgrade_package: Annotated[
        list[str] | None, typer.Option("--upgrade-package", "-P", metavar="P", help="Let this pin move.")
    ] = None,
    upgrade: Annotated[bool, typer.Option("--upgrade", "-U", help="Let every pin move.")] = False,
    json: JsonFlag = False,
) -> None:
    """Resolve a definition into a hashed lock. Pins of an existing lock are kept."""
    stack = load_stack(reference)
    if check:
        if upgrade or upgrade_package:
            raise InputError(
                "--check changes nothing, so it cannot upgrade.", remedy="Drop one of the options."
            )
        lock = current_lock(stack)
    else:
        from envkit.lock.resolve import lock_stack

        lock = lock_stack(stack, Cache(load_config()), upgrade=upgrade_package or (), fresh=upgrade)
        write_lock(lock, stack.lock_path)
    if not json:
        print(f"{stack.lock_path} is current." if check else f"Wrote {stack.lock_path}")
        return
    packages = [
        {"name": name, "version": version, "platform": cpu}
        for cpu in lock.stack.platforms
        for name, version in lock.python_versions(cpu).items()
    ]
    emit({"path": stack.lock_path, "digest": f"sha256:{lock.digest}", "packages": packages})
