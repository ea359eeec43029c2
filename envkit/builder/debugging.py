"""Opens the sandbox of one compile for the user, as `envkit shell STACK --build NAME` does."""

import contextlib
import dataclasses
import json
import logging
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from envkit.builder.builder import Builder
from envkit.builder.compiler import Compiler
from envkit.in_image.common import layout
from envkit.in_image.root.archives import Destination
from envkit.plan import Compile
from envkit.sandbox.runner import Sandbox
from envkit.sandbox.select import parse_runner, select_runner
from envkit.store.failed_builds import last_failure

log = logging.getLogger(__name__)

_PATCH = ("patch", "-p1", "--batch", "--forward", "--no-backup-if-mismatch", "--input")


def debug_compile(builder: Builder, name: str, command: Sequence[str], runner: str | None) -> int:
    """Runs a command, or else bash, in the sandbox in which the source `name` is compiled."""
    chosen = parse_runner(runner) if runner else None
    terminal = f"TERM={os.environ.get('TERM', 'dumb')}"
    shell = ("env", terminal, r"PS1=envkit build \w \$ ", "bash", "--norc")
    with _compile_sandbox(builder, builder.find(name), command or shell) as sandbox:
        return select_runner(builder.cache, name=chosen).run(sandbox)


@contextlib.contextmanager
def _compile_sandbox(builder: Builder, job: Compile, command: Sequence[str]) -> Iterator[Sandbox]:
    """`/build` is the tree of the compile's last failure, or else a fresh copy of the patched source."""
    cache = builder.cache
    with cache.in_use(), cache.scratch("slots") as slots, cache.scratch(job.name) as scratch:
        compiler = Compiler(builder.downloader, builder.tools, job.job["memory_per_job"], slots)
        needed = builder.compile([builder.find(name) for name in job.source.needs])
        failure = last_failure(job, cache)
        build = failure or scratch / "build"
        if not failure:
            compiler.unpack(job, build)
        (scratch / "tmp").mkdir()
        jobs = str(compiler.jobs)
        env = {key: value.replace("{jobs}", jobs) for key, value in job.job["env"].items()}
        sandbox = compiler.sandbox(job, compiler.root(job, needed), build, scratch / "tmp", compiler.jobs)
        sandbox = dataclasses.replace(sandbox, env={**env, **sandbox.env})
        if not failure:
            _prepare(job, sandbox, build, compiler)
        # The tree is patched already, and the variables are those of today's lock.
        Destination(build).write("job.json", json.dumps({**job.job, "patches": []}).encode())
        Destination(build).write("compile", f"#!/bin/sh\nexec {shlex.join(job.command)}\n".encode(), True)
        log.info(
            "%s holds %s. %s/compile runs the compile again.",
            layout.BUILD,
            "the tree of the last failed compile" if failure else "a fresh copy of the source",
            layout.BUILD,
        )
        folder = job.job["subdirectory"] if (build / "source" / job.job["subdirectory"]).is_dir() else ""
        cwd = f"{layout.BUILD}/source/{folder}".rstrip("/")
        yield dataclasses.replace(sandbox, command=tuple(command), cwd=cwd)


def _prepare(job: Compile, sandbox: Sandbox, build: Path, compiler: Compiler) -> None:
    """Does what the compile does before it starts the package's code. A failed step is left to debug."""
    (build / "home").mkdir()
    steps: dict[str, tuple[str, ...]] = {}
    for number, patch in enumerate(job.job["patches"], 1):
        (build / f"{number}.patch").write_bytes(patch.encode())
        steps[f"Applying {layout.BUILD}/{number}.patch"] = (*_PATCH, f"{layout.BUILD}/{number}.patch")
    with (build / "prepare.log").open("wb") as output:
        for title, command in steps.items():
            step = dataclasses.replace(sandbox, command=command, cwd=f"{layout.BUILD}/source")
            if compiler.runner().run(step, output):
                log.warning("%s failed. See %s/prepare.log.", title, layout.BUILD)
