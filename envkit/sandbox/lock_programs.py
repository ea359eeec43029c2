"""Starts the programs of a lock that making a root needs: its Python, its ldconfig and its qemu."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from envkit.sandbox.runner import Bind, Runner, Sandbox, Workspace
from envkit.sandbox.select import namespace_runner, select_runner, system_binds
from envkit.support import process
from envkit.support.errors import BuildError


class LockPrograms:
    """They run in a sandbox. Only those of the user's own lock may do without, on a host that has none."""

    def __init__(self, cache: Workspace, foreign: bool) -> None:
        self._cache, self._foreign = cache, foreign
        self._choosing = threading.Lock()
        self._chosen: list[Runner | None] = []

    def _runner(self) -> Runner | None:
        with self._choosing:
            if not self._chosen:
                # An engine takes about a second to start, and each package needs a start.
                self._chosen.append(namespace_runner(self._cache) or self._engine())
            return self._chosen[0]

    def _engine(self) -> Runner | None:
        try:
            return select_runner(self._cache) if self._foreign else None
        except BuildError as error:
            raise BuildError(
                f"The programs of a lock from an image or a bundle run only in a sandbox. {error.message}",
                remedy=f"{error.remedy} If you trust the lock, take it out and name the .lock file itself.",
                cause=error.cause,
            ) from None

    def run(
        self,
        argv: Sequence[str],
        *,
        reads: Iterable[Path],
        writes: Iterable[Path],
        env: Mapping[str, str],
        failure: str,
    ) -> None:
        """The program sees only those paths, where the host has them. `failure` starts the error."""
        if runner := self._runner():
            # An engine starts the command through the host's `env`.
            binds = () if runner.name in ("bubblewrap", "builtin") else system_binds()
            binds += (*(Bind(at, str(at)) for at in reads), *(Bind(at, str(at), True) for at in writes))
            with self._cache.scratch("program") as scratch:
                (scratch / "root").mkdir()
                with (scratch / "log").open("wb") as output:
                    status = runner.run(Sandbox(scratch / "root", tuple(argv), env, binds), output)
                said = (scratch / "log").read_text(errors="replace")
        else:
            done = process.capture(argv, env=env)
            status, said = done.returncode, done.stderr
        if status:
            raise BuildError(f"{failure}:\n{said[-2000:]}")
