"""A SIF or a squashfs as a folder, through this machine's own squashfuse."""

import contextlib
import logging
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from envkit.formats.image_files import squashfs_start
from envkit.store.cache import MOUNT_POINT, Cache
from envkit.support import mounts, process

log = logging.getLogger(__name__)

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def _squashfuse() -> str | None:
    """Apptainer and SingularityCE bring one, which is not on PATH."""
    folders = os.get_exec_path()
    for runtime in ("apptainer", "singularity"):
        if program := shutil.which(runtime):
            folders.append(f"{Path(program).resolve().parents[1]}/libexec/{runtime}/bin")
    path = os.pathsep.join(folders)
    return shutil.which("squashfuse_ll", path=path) or shutil.which("squashfuse", path=path)


@contextlib.contextmanager
def mounted(path: Path, cache: Cache) -> Iterator[Path | None]:
    """Nothing, if this host does not let this user mount it."""
    program, unmount = _squashfuse(), mounts.unmount_command()
    if not (program and unmount and os.access("/dev/fuse", os.R_OK | os.W_OK)):
        yield None
        return
    with cache.scratch("mount") as scratch, (scratch / "log").open("w+") as output:
        (root := scratch / MOUNT_POINT).mkdir()
        argv = [program, "-f", "-o", f"ro,offset={squashfs_start(path)}", str(path.resolve()), str(root)]
        # A scheduler signals every process of a job, and the command needs its files to save a checkpoint.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        with contextlib.ExitStack() as running:
            try:
                running.enter_context(process.on_death([*unmount, root]))
                server = process.start(
                    argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
                )
                running.callback(_end, server, root)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
            while server.poll() is None and not os.path.ismount(root):
                time.sleep(0.005)
            if server.returncode is not None:
                output.seek(0)
                log.debug("%s cannot mount %s: %s", program, path, output.read().strip())
            yield root if server.returncode is None else None


def _end(server: "subprocess.Popen[bytes]", root: Path) -> None:
    if server.poll() is None:
        server.kill()
    server.wait()
    mounts.unmount(root)
