"""Makes wheels that are built for one torch follow it, though they do not declare it."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from envkit.diagnose.finding import is_allowed
from envkit.diagnose.refusals.torch_builds import CAUSE, other_torch
from envkit.resolve.file_choice import FileChoice
from envkit.resolve.uv import Pin, Request
from envkit.resolve.uv_failures import Unresolvable


def follow_torch(
    request: Request,
    solve: Callable[[Request], list[Pin]],
    files: FileChoice,
    fixed: Collection[str],
    provided: Mapping[str, str],
    allow: Collection[str],
) -> list[Pin]:
    """Such wheels move first, and torch only if they cannot. What still does not fit is left to be refused.

    The `fixed` packages come from no index, or may not move.
    """
    pins = solve(request)
    while True:
        torch = next((pin.version for pin in pins if pin.name == "torch"), provided.get("torch"))
        if not torch:
            return pins
        unfit = [
            pin
            for pin in pins
            if other_torch(pin.name, pin.version, torch) and not is_allowed(allow, CAUSE, [pin.name])
        ]
        choices = []
        if unfit and not any(pin.name in fixed for pin in unfit):
            releases = [(pin.name, str(it)) for pin in unfit for it in files.releases(pin.name, pin.origin)]
            ruled_out = [f"{name}!={it}" for name, it in releases if other_torch(name, it, torch)]
            choices.append([f"torch=={torch}", *ruled_out])
        if unfit and "torch" not in {*fixed, *provided}:
            torches = map(str, files.releases("torch"))
            ruled_out = [it for it in torches if any(other_torch(p.name, p.version, it) for p in unfit)]
            choices.append([f"torch!={version}" for version in ruled_out])
        for constraints in choices:
            if not set(constraints) <= set(request.constraints):
                with contextlib.suppress(Unresolvable):
                    narrowed = replace(request, constraints=[*request.constraints, *constraints])
                    pins, request = solve(narrowed), narrowed
                    break
        else:
            return pins
