from typing import Annotated

import typer

from envkit.api.stack import Stack
from envkit.cli.terminal import EnvironmentOption, JsonFlag, StackArgument, report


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
    environment: EnvironmentOption = None,
) -> None:
    """Resolve a definition into a hashed lock. Pins of an existing lock are kept."""
    stack = Stack.open(reference, environment=environment)
    lock = stack.lock(check=check, upgrade=upgrade, upgrade_packages=upgrade_package or ())
    packages = [
        {"name": name, "version": version, "platform": cpu}
        for cpu in lock.stack.platforms
        for name, version in lock.python_versions(cpu).items()
    ]
    line = f"{stack.lock_path} is current." if check else f"Wrote {stack.lock_path}"
    report({"path": stack.lock_path, "digest": f"sha256:{lock.digest}", "packages": packages}, json, line)
