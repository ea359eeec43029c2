"""envkit outdated"""

from dataclasses import asdict

from envkit.api.stack import Stack
from envkit.cli.table import print_table
from envkit.cli.terminal import EnvironmentOption, JsonFlag, PlatformOption, StackArgument, report


def command(
    stack: StackArgument,
    platform: PlatformOption = None,
    as_json: JsonFlag = False,
    environment: EnvironmentOption = None,
) -> None:
    """List the pins that have a newer release or a security update, and what holds each back."""
    found = Stack.open(stack, environment=environment).outdated(platform=platform)
    if as_json or not found:
        report({"packages": list(map(asdict, found))}, as_json, "Every pin is the newest.")
        return
    if python := [it for it in found if not it.security]:
        rows = ((it.name, it.version, it.latest, "; ".join(it.reasons[:2]) or "-") for it in python)
        print_table(("Package", "Locked", "Latest", "Held back because"), rows)
        print("\n`envkit lock --upgrade-package NAME` moves a pin as far as it can go.")
    if debs := [(it.name, it.version, it.latest) for it in found if it.security]:
        print("\n" if python else "", end="")
        print_table(("Debian package", "Locked", "Security update"), debs)
        print("\n`envkit lock --security` takes these updates, and moves nothing else.")
