"""The default runner."""

import contextlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import IO

from envkit.sandbox import foreground
from envkit.sandbox.engines import through_env
from envkit.sandbox.runner import Sandbox, Workspace
from envkit.sandbox.skeleton import make_skeleton, resolve
from envkit.sandbox.supervised import Supervised
from envkit.support import process

_APART = ("--unshare-all", "--hostname", "envkit", "--cap-drop", "ALL")


@dataclass
class Bubblewrap:
    cache: Workspace
    program: tuple[str, ...]
    name: str = "bubblewrap"

    def run(self, sandbox: Sandbox, output: IO[bytes] | None = None) -> int:
        with self.cache.small_scratch("run") as scratch:
            words = _options(sandbox, scratch / "root")
            if sandbox.isolated and output:
                words.append("--new-session")
            # Options go through a file, which keeps the variables' values out of `ps`.
            with tempfile.TemporaryFile(dir=scratch, buffering=0) as options:
                options.write(b"".join(os.fsencode(word) + b"\0" for word in words))
                options.seek(0)
                argv = [*self.program, "--args", str(options.fileno())]
                if output is None:
                    os.set_inheritable(options.fileno(), True)
                    return _in_foreground(argv, sandbox)
                with process.started(
                    [*argv, "--", *sandbox.command],
                    env={},
                    pass_fds=[options.fileno()],
                    stdin=DEVNULL,
                    stdout=output,
                    stderr=output,
                ) as child:
                    return foreground.shell_status(child.wait())


def _options(sandbox: Sandbox, skeleton: Path) -> list[str]:
    mounts = make_skeleton(sandbox.root, sandbox.binds, skeleton)
    words = ["--die-with-parent", "--ro-bind", str(skeleton), "/"]
    if sandbox.isolated:
        words += [*_APART, "--proc", "/proc", "--dev", "/dev"]
    else:
        words += ["--bind", "/proc", "/proc", "--dev-bind", "/dev", "/dev", "--ro-bind-try", "/sys", "/sys"]
    for bind in mounts:
        words += ["--bind" if bind.writable else "--ro-bind", str(bind.host), bind.inside]
    for name, value in sandbox.env.items():
        words += ["--setenv", name, value]
    return [*words, "--chdir", sandbox.cwd]


def _in_foreground(argv: list[str], sandbox: Sandbox) -> int:
    """bwrap passes on no signal, and Ctrl-C would end it and the command with it.

    So it starts with those signals blocked, `env` unblocks them inside, and they are sent to the command.
    """
    blocked = foreground.passed_signals() if _env_unblocks(sandbox.root) else []
    # In a PID namespace, the process that bwrap reports is its own process 1.
    supervised = Supervised(sandbox.command) if sandbox.isolated else None
    command = supervised.command if supervised else sandbox.command
    if blocked:
        command = tuple(through_env([f"--default-signal={number:d}" for number in blocked], [], command))
    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    argv = [*argv, "--info-fd", str(writing), "--", *command]
    with open(reading, "rb") as info, contextlib.ExitStack() as running:
        with foreground.blocked(blocked):
            try:
                child = running.enter_context(process.started(argv, env={}, close_fds=False))
            finally:
                os.close(writing)
            pid = json.loads(info.read() or "{}").get("child-pid", child.pid)
            send = supervised.send if supervised else lambda number: os.kill(pid, number)
            running.enter_context(foreground.forwarding(send))
        return foreground.wait_for(child)


def _env_unblocks(root: Path) -> bool:
    """A base image may have coreutils from before 8.31. In an emulated root `env` is a script."""
    program = root / resolve(root, "/usr/bin/env").relative_to("/")
    content = program.read_bytes() if program.is_file() else b""
    return content.startswith(b"#!") or b"default-signal" in content
