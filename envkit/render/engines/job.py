"""What each engine is given, and how its commands run."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from envkit.builder.compile_failure import first_error
from envkit.diagnose.explain import explain_log
from envkit.in_image.common.logins import netrc_path
from envkit.in_image.rendered.plans import COMPILING
from envkit.model.platforms import Cpu
from envkit.net import trust
from envkit.support import process, progress
from envkit.support.errors import BuildError

BUILT_IN = "Drop --engine to use the built-in builder, which needs no engine, daemon or root."


@dataclass(frozen=True)
class Job:
    engine: str
    name: str
    """Fit for a tag."""
    cpu: Cpu
    folder: Path
    """The rendered one."""
    secrets: Path
    """Holds any of `ca`, `netrc` and `mirrors`."""
    scratch: Path
    log: Path
    jobs: int | None

    def run(self, title: str, argv: process.Argv, env: Mapping[str, str] | None = None) -> None:
        with progress.step(f"{title} with {self.engine}") as step, self.log.open("ab") as output:
            if process.call(argv, env=os.environ | dict(env or {}), cwd=self.folder, output=output):
                raise _failure(self.engine, self.log)
            step.summary = f"{step.title} ended"

    def compiled(self) -> set[str]:
        """The sources whose steps really ran, as the log shows."""
        pattern = re.compile(rf"{COMPILING} ([\w.-]+)")
        with self.log.open(errors="replace") as lines:
            return {found[1] for found in map(pattern.search, lines) if found}


def unusable(problem: str) -> BuildError:
    return BuildError(problem, remedy=BUILT_IN, cause="engine-unavailable")


def installed(engine: str) -> str:
    if path := shutil.which(engine):
        return path
    raise unusable(f"{engine} is not installed, or not on PATH.")


def require_answer(engine: str, argv: process.Argv) -> None:
    """`argv` needs the daemon and the permissions that a build needs."""
    done = process.capture(argv)
    if done.returncode:
        words = next((line for line in done.stderr.splitlines()[::-1] if line.strip()), "it gave no reason")
        raise unusable(f"{engine} cannot be used: {words.strip()[:300]}")


def _failure(engine: str, log: Path) -> BuildError:
    with log.open(errors="replace") as stream:
        lines = (line.strip() for line in stream)
        # The steps' own message, whatever prefix the engine gives its lines. The reason follows it.
        fetch = next(
            (line[line.index("Cannot fetch") :] for line in lines if "error: Cannot fetch" in line), ""
        )
        reason = next(lines, "") if fetch else ""
    message = (
        f"The build with {engine} failed:\n  {fetch or first_error(log)} {reason}\n  The whole log is {log}"
    )
    if fetch:
        cause = "hash-mismatch" if "its sha256 is" in reason else "download-failed"
        return BuildError(message, remedy="Check the network, the mirrors and the lock.", cause=cause)
    if causes := explain_log(log):
        return BuildError(message, remedy=causes[0].remedy, cause=causes[0].cause)
    return BuildError(message, remedy=BUILT_IN)


def write_secrets(folder: Path, mirrors: list[str]) -> None:
    """What envkit's own downloads would use. Build users must read them, so the parent keeps them private."""
    netrc = Path(netrc_path())
    texts = {"ca": trust.joined(), "netrc": netrc.read_bytes() if os.path.isfile(netrc) else b""}
    folder.mkdir()
    folder.chmod(0o755)
    for name, text in (texts | {"mirrors": "\n".join(mirrors).encode()}).items():
        if text:
            (folder / name).write_bytes(text)
            (folder / name).chmod(0o644)
