"""Asks rattler one question, as a program of its own: JSON on standard input, and JSON on standard output.

rattler takes its certificates only from the environment, and needs an event loop. A caller of envkit's API
must keep its own of both. This file imports nothing of envkit, so that it starts quickly.
"""

import asyncio
import contextlib
import datetime
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import GatewayError, InvalidMatchSpecError, SolverError

Records = list[rattler.RepoDataRecord]


class Solver:
    def __init__(self, url: str, cache: str, cutoff: str | None, glibc: str, offline: bool) -> None:
        self._url, self._glibc = url, glibc
        self._cutoff = datetime.datetime.fromisoformat(cutoff) if cutoff else None
        config = rattler.SourceConfig(cache_action="force-cache-only" if offline else "cache-or-fetch")
        self._gateway = rattler.Gateway(cache_dir=Path(cache), default_config=config)

    async def python(self, subdirs: Sequence[str], spec: str, build: str) -> list[Records]:
        """The newest final version that installs in all the subdirs, or nothing."""
        offered = [{str(it.version) for it in await self._records(subdir, spec)} for subdir in subdirs]
        final = [version for version in set.intersection(*offered) if version.replace(".", "").isdigit()]
        for version in sorted(final, key=rattler.Version, reverse=True):
            # A cut-off date or a partial mirror can leave a version without its dependencies.
            with contextlib.suppress(SolverError):
                return [await self._solve(subdir, [f"python =={version} {build}"], ()) for subdir in subdirs]
        return []

    async def install(self, subdir: str, specs: Sequence[str], tries: Sequence[list[str]]) -> list[Records]:
        """Under the first of these lists of constraints that can be met, or else under none."""
        for constraints in tries:
            with contextlib.suppress(SolverError):
                return [await self._solve(subdir, specs, constraints)]
        return [await self._solve(subdir, specs, ())]

    async def newest(self, subdir: str, specs: Sequence[str]) -> list[Records]:
        """For each spec, its newest record if there is one."""
        found = [await self._records(subdir, spec) for spec in specs]
        return [_oldest_first(it)[-1:] for it in found]

    async def releases(self, subdir: str, name: str) -> list[Records]:
        return [_oldest_first(await self._records(subdir, name))]

    async def _records(self, subdir: str, spec: str) -> Records:
        found = await self._gateway.query([self._url], _with_noarch(subdir), [spec], recursive=False)
        records = (record for group in found for record in group)
        return [r for r in records if not (self._cutoff and r.timestamp and r.timestamp > self._cutoff)]

    async def _solve(self, subdir: str, specs: Sequence[str], constraints: Sequence[str]) -> Records:
        system = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in (("__glibc", self._glibc), ("__linux", "4.18"), ("__unix", "0"))
        ]
        return await rattler.solve(
            [self._url],
            specs,
            self._gateway,
            _with_noarch(subdir),
            virtual_packages=system,
            exclude_newer=self._cutoff,
            constraints=constraints,
        )


def _oldest_first(records: Records) -> Records:
    return sorted(records, key=lambda record: (record.version, record.build_number, record.file_name))


def _with_noarch(subdir: Any) -> list[rattler.Subdir]:
    return [rattler.Subdir(subdir), rattler.Subdir("noarch")]


def _plain(record: rattler.RepoDataRecord) -> dict[str, object]:
    return {
        "name": record.name.normalized,
        "version": str(record.version),
        "path": f"{record.subdir}/{record.file_name}",
        "size": record.size or 0,
        "sha256": (record.sha256 or b"").hex(),
        "depends": record.depends,
        "is_python": bool(record.noarch.python),
    }


def answer(settings: dict[str, Any], question: str, arguments: list[Any]) -> dict[str, object]:
    try:
        groups = asyncio.run(getattr(Solver(**settings), question)(*arguments))
    except GatewayError as error:
        return {"unreachable": str(error).splitlines()[0]}
    except (SolverError, InvalidMatchSpecError) as error:
        return {"unsolvable": str(error).strip()}
    return {"groups": [list(map(_plain, records)) for records in groups]}


if __name__ == "__main__":
    print(json.dumps(answer(**json.load(sys.stdin))), flush=True)
