"""Builds one wheel or program from its source, in a sandbox that sees nothing of this machine."""

import json
import logging
import re
import shutil
import signal
import threading
from collections.abc import Mapping
from pathlib import Path

from envkit.builder.compile_failure import compile_error, ran_out_of_memory
from envkit.in_image.common import layout
from envkit.in_image.common.resources import jobs_for
from envkit.in_image.root.archives import ArchiveError, reading, unpack_source
from envkit.plan import Compile
from envkit.sandbox.runner import Bind, Runner, Sandbox
from envkit.sandbox.select import select_runner
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.store.failed_builds import forget_failure, keep_failure
from envkit.store.roots import finished_tree, link_root
from envkit.store.tools import Tools
from envkit.support import process, progress
from envkit.support.errors import BuildError
from envkit.support.files import remove

log = logging.getLogger(__name__)

_KILLED = (128 + signal.SIGKILL, 256 - signal.SIGKILL)
"""The status when the kernel chose the sandbox's first process, or the build backend, which logs nothing."""


class Compiler:
    def __init__(self, downloader: Downloader, tools: Tools, memory_per_job: float, slots: Path) -> None:
        """All sources share the job slots in `slots`, sized for the one that needs `memory_per_job` GiB."""
        self._downloader, self._tools, self._cache = downloader, tools, downloader.cache
        self._slots = slots
        self.jobs = downloader.cache.config.jobs or jobs_for(memory_per_job)

    def build(self, job: Compile, needed: Mapping[str, Path], out: Path) -> Path:
        """Returns the wheel or the program's tar, which it has moved to `out`."""
        root = self.root(job, needed)
        log_path = self._cache.folder(kinds.LOGS) / f"{job.name}-{job.cpu}-{job.key[:8]}.log"
        with self._cache.scratch(job.name) as scratch, progress.step(f"Compiling {job.name}") as step:
            jobs = self.jobs
            while status := self._attempt(job, root, scratch, jobs, log_path, step):
                if process.stopping.is_set():
                    raise KeyboardInterrupt
                if jobs == 1 or not (status in _KILLED or ran_out_of_memory(log_path)):
                    error = compile_error(job, log_path, scratch / "build")
                    keep_failure(job, scratch / "build", self._cache)
                    raise error
                self.jobs = jobs = jobs // 2
                log.warning(
                    "A compiler of %s was killed for memory. Trying again with %d jobs.", job.name, jobs
                )
            results = [
                path
                for path in scratch.glob(f"build/dist/{job.output}")
                if path.is_file()
                and path.resolve().parent == scratch.resolve() / "build/dist"
                and not path.is_symlink()
            ]
            if len(results) != 1:
                raise BuildError(f"Building {job.name} gave {len(results)} wheels, not one. Log: {log_path}")
            forget_failure(job, self._cache)
            step.summary = f"Compiled {job.name}"
            return Path(shutil.move(results[0], out))

    def root(self, job: Compile, needed: Mapping[str, Path]) -> Path:
        """`needed` has the results of the builds that this one needs."""
        trees = self._tools.trees.get_all(job.root.parts, needed, f"Preparing {job.name}")
        return link_root([*trees, finished_tree(trees, job.root.finish, self._cache)], self._cache)

    def unpack(self, job: Compile, build: Path) -> None:
        """Makes the folder that the sandbox sees as /build."""
        archive = self._downloader.source_archive(job.source)
        try:
            with reading():
                unpack_source(archive, build / "source")
        except ArchiveError as error:
            raise BuildError(f"Cannot unpack the source of {job.name}: {error}.") from None
        (build / "job.json").write_text(json.dumps(job.job))

    def sandbox(self, job: Compile, root: Path, build: Path, tmp: Path, jobs: int) -> Sandbox:
        (slots := self._slots / str(jobs)).mkdir(exist_ok=True)
        for number in range(jobs):
            (slots / str(number)).touch()
        # A build can write its ccache, so each package has its own.
        ccache = self._cache.entry(kinds.CCACHE, f"{job.name}-{job.cpu}", Path.mkdir)
        binds = (
            Bind(build, layout.BUILD, writable=True),
            Bind(tmp, "/tmp", writable=True),
            Bind(ccache, layout.CCACHE, writable=True),
            Bind(slots, layout.SLOTS),
        )
        return Sandbox(root, job.command, {"ENVKIT_JOBS": str(jobs)}, binds, layout.BUILD)

    def runner(self) -> Runner:
        return select_runner(self._cache)

    def _attempt(
        self, job: Compile, root: Path, scratch: Path, jobs: int, log_path: Path, step: progress.Step
    ) -> int:
        for name in ("build", "tmp"):
            remove(scratch / name)
            (scratch / name).mkdir()
        self.unpack(job, scratch / "build")
        sandbox, runner = self.sandbox(job, root, scratch / "build", scratch / "tmp", jobs), self.runner()
        finished = threading.Event()
        threading.Thread(target=_follow, args=(log_path, step, finished), daemon=True).start()
        try:
            with log_path.open("wb") as output:
                return runner.run(sandbox, output)
        finally:
            finished.set()


def _follow(log_path: Path, step: progress.Step, finished: threading.Event) -> None:
    """Takes the step's progress from ninja's `[3/10]` lines."""
    position, step.unit, step.log = 0, "files", log_path
    while not finished.wait(1):
        with log_path.open("rb") as stream:
            stream.seek(position)
            counts = re.findall(rb"^\[(\d+)/(\d+)\]", stream.read(1 << 24), re.MULTILINE)
            position = stream.tell()
        if counts:
            step.done, step.total = map(int, counts[-1])
