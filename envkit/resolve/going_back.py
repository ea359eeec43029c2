"""Judges the pins that a resolution has newly chosen, where they are not the newest.

Rather than fail, a resolver goes back to releases so old that they declare no conflict.
"""

import datetime
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from packaging.version import Version

from envkit.model.cuda import is_nvidia_library
from envkit.resolve import index_files
from envkit.resolve.file_choice import users_bounds
from envkit.resolve.holds import Holds
from envkit.resolve.uv import Request
from envkit.resolve.uv_failures import Unresolvable
from envkit.support.errors import InputError

_YEARS = datetime.timedelta(days=730)
_RELEASES = 3
"""A pin is far back if it is that much older than the newest allowed release, and this many behind it."""


def solve_without_dodging(
    request: Request, solve: Callable[[Request], Holds], held: Collection[str]
) -> Holds:
    """Moves each new pin that is far back forward, or else refuses. The `held` packages cannot move."""
    holds, judged = solve(request), set[str]()
    while True:
        floors = ((name, _floor(name, holds)) for name in _new(request, holds) if name not in judged)
        name, floor = next((pair for pair in floors if pair[1]), ("", None))
        if not floor:
            return holds
        judged.add(name)
        floored = replace(request, constraints=[*request.constraints, f"{name}>={floor.public}"])
        if "torch" in holds.image and _is_as_old("torch", name, holds):
            # `cuda` may have asked for it, which uv does not know.
            floored = replace(
                floored, constraints=[*floored.constraints, f"torch=={holds.image['torch'].version}"]
            )
        try:
            holds, request = solve(floored), floored
        except Unresolvable as error:
            others = [other for other in holds.image if other != name and error.mentions(other)]
            if not any(
                _is_as_old(it, name, holds) and (it in held or _is_bound(it, name, holds)) for it in others
            ):
                raise _refusal(name, floor, holds, error) from None


def _new(request: Request, holds: Holds) -> Iterator[str]:
    return (name for name, found in holds.image.items() if request.preferences.get(name) != found.version)


def _floor(name: str, holds: Holds) -> Version | None:
    """If the pin is far back, the oldest release that is not."""
    # torch and NVIDIA's libraries are held back on purpose, by `cuda`.
    if name == "torch" or is_nvidia_library(name) or not (released := holds.released(name)):
        return None
    if datetime.datetime.now(datetime.UTC) - released <= _YEARS:
        return None
    newer = holds.newer(name)
    times = {it: time for it, links in newer.items() if (time := index_files.upload_time(links[0]))}
    if len(times) < _RELEASES or max(times.values()) - released <= _YEARS:
        return None
    allowed = [it for it in holds.allowed(name, times) if holds.usable(it, newer[it])]
    if len(allowed) < _RELEASES or times[allowed[-1]] - released <= _YEARS:
        return None
    return min(allowed[-_RELEASES], *(it for it in allowed if times[allowed[-1]] - times[it] <= _YEARS))


def _is_as_old(other: str, name: str, holds: Holds) -> bool:
    first, second = holds.released(other), holds.released(name)
    return bool(first and second and first - second <= _YEARS)


def _is_bound(other: str, name: str, holds: Holds) -> bool:
    """Whether something besides `name` asks for the old version of `other`."""
    newest = list(holds.newer(other))[-1:]
    return other == "torch" or holds.allowed(other, newest, ignoring=name) != newest


def _refusal(name: str, floor: Version, holds: Holds, error: Unresolvable) -> InputError:
    version = holds.image[name].version
    return InputError(
        f"{name} would go back to {version} of {str(holds.released(name))[:10]}, only to avoid a conflict "
        f"that all releases from {floor} on have:\n{error.output}",
        remedy=f'Loosen what conflicts. If you do want that release, add "{name}=={version}" to '
        "`constraint-dependencies`.",
    )


def held_back(
    request: Request, holds: Holds, direct: Collection[str], upgraded: Collection[str]
) -> Iterator[str]:
    """A line for each new direct dependency that is behind, and for each upgrade that stops short."""
    for name in _new(request, holds):
        if name not in (*direct, *upgraded, "torch"):
            continue
        newer = holds.newer(name, dated=name not in upgraded)
        asked = users_bounds(holds.definition, name, request.cpu)
        if wanted := [it for it in newer if name in upgraded or it in asked]:
            newest = wanted[-1]
            reasons = [hold.reason for hold in holds.of(name, newest, newer[newest])]
            why = "; ".join(reasons[:2]) or f"to see the conflict, require {name}=={newest}"
            yield f"{name} {holds.image[name].version} in place of {newest}: {why}."
