"""Podman runs the root folder directly, so nothing is copied into its storage."""

import logging
import os
import uuid
from dataclasses import dataclass, field
from typing import IO

from envkit.sandbox.devices import device_files
from envkit.sandbox.engines import ENGINE_FOLDERS, exact_command, installed, mount_option
from envkit.sandbox.foreground import interactive, run_attached
from envkit.sandbox.runner import Sandbox, Workspace
from envkit.sandbox.skeleton import make_skeleton
from envkit.support import process

log = logging.getLogger(__name__)

_ALWAYS = ("--read-only", "--read-only-tmpfs=false", "--security-opt=label=disable", "--http-proxy=false")
_APART = ("--network=none", "--hostname=envkit", "--cap-drop=all")
_SHARED = ("--network=host", "--pid=host", "--uts=host")


@dataclass
class Podman:
    cache: Workspace
    program: str = field(default_factory=lambda: installed("podman"))
    name: str = "podman"

    def run(self, sandbox: Sandbox, output: IO[bytes] | None = None) -> int:
        container = f"envkit-{uuid.uuid4().hex[:12]}"
        argv = [
            self.program,
            "--log-level=error",
            "run",
            "--rm",
            "--name",
            container,
            "--log-driver=none",
            "--pids-limit=0",
        ]
        argv += [*_ALWAYS, *(_APART if sandbox.isolated else _SHARED), "--workdir", sandbox.cwd]
        if not sandbox.isolated:
            # Podman refuses to share IPC with a host that has no /dev/mqueue. Shared memory is what counts.
            argv.append("--ipc=host" if os.path.isdir("/dev/mqueue") else "--volume=/dev/shm:/dev/shm")
        if os.geteuid() != 0:
            argv += ["--userns=keep-id", "--group-add=keep-groups"]
        if output is None:
            argv += ["--interactive", "--tty"] if interactive() else ["--interactive"]
            self._warn_if_groups_are_lost()
        if sandbox.gpu:
            argv += [f"--device={device}" for device in device_files()]

        def send(number: int) -> None:
            # For an ordinary user the client is a wrapper that passes on no signal.
            if process.capture([self.program, "kill", f"--signal={number}", container]).returncode:
                raise KeyboardInterrupt  # The container has not started yet.

        with self.cache.scratch("run") as scratch:
            for bind in make_skeleton(sandbox.root, sandbox.binds, scratch / "root", ENGINE_FOLDERS):
                argv += ["--mount", mount_option(bind)]
            # A file keeps the values out of `ps`. It cannot hold one of several lines, which goes by name.
            by_name = {name: value for name, value in sandbox.env.items() if not value.isprintable()}
            pairs = (f"{name}={value}" for name, value in sandbox.env.items() if name not in by_name)
            (scratch / "env").write_bytes(os.fsencode("\n".join(pairs)))
            argv += [f"--env={name}" for name in by_name]
            argv += ["--env-file", str(scratch / "env"), "--rootfs", str(scratch / "root")]
            # A container outlives a client that was killed.
            status, remove = None, [self.program, "rm", "--force", "--ignore", "--time=0", container]
            try:
                with process.on_death(remove):
                    status = run_attached(
                        [*argv, *exact_command(sandbox)], output, send, os.environ | by_name
                    )
            finally:
                if status is None or status > 128:
                    process.clean_up(remove)
            return status

    def _warn_if_groups_are_lost(self) -> None:
        """Only crun honours `keep-groups`. Other runtimes ignore it without a word."""
        if os.geteuid() != 0 and set(os.getgroups()) - {os.getegid()}:
            runtime = process.capture([self.program, "info", "--format={{.Host.OCIRuntime.Name}}"]).stdout
            if runtime and "crun" not in runtime:
                log.warning(
                    "Podman's runtime %s drops your groups, so folders that a group shares may be closed. "
                    'To keep them, set `runtime = "crun"` in containers.conf.',
                    runtime.strip(),
                )
