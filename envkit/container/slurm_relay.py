"""Slurm's commands in a container that `envkit run` starts. A job's script starts the same relay."""

import contextlib
import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from envkit.container.description import Container
from envkit.container.options import parse_binds
from envkit.in_image.common import layout
from envkit.in_image.running.slurm_variables import record
from envkit.sandbox.runner import Bind
from envkit.support import shipped
from envkit.support.errors import EnvkitError

log = logging.getLogger(__name__)

RELAY = shipped.TEMPLATES / "jobs/slurm_relay.sh"
_START = 'source "$0"; mounts=(); start_relay "$@"; printf "%s\\n" "${mounts[@]}"'
_ASK = 'cat "$0" >/dev/null && cat "$0"'


@contextlib.contextmanager
def slurm_commands(
    container: Container, env: Mapping[str, str], scratch: Path, entry_script: Callable[[], Path]
) -> Iterator[list[Bind]]:
    """`entry_script` is called only if something is submitted, since it may have to build an image file."""
    if not shutil.which("sbatch") or {",", ":", "\n"} & set(str(scratch)):
        yield []
        return
    os.mkfifo(asked := scratch / "entry-script")
    start = ["bash", "-c", _START, str(RELAY), str(scratch), str(os.getpid()), "sh", "-c", _ASK, str(asked)]
    binds = parse_binds(os.fsdecode(subprocess.check_output(start, stdin=subprocess.DEVNULL)).splitlines())
    record(binds[0].host, env, container.hidden, [*container.env, *container.passed])
    ended = threading.Event()
    threading.Thread(target=_answer, args=(asked, entry_script, ended), daemon=True).start()
    try:
        yield [*binds, Bind(shipped.INSIDE, f"{layout.TASK}/code/inside")]
    finally:
        ended.set()
        os.close(os.open(asked, os.O_RDONLY | os.O_NONBLOCK))


def _answer(asked: Path, entry_script: Callable[[], Path], ended: threading.Event) -> None:
    """Opening the pipe waits for a reader. The answer then takes its place, as a plain file."""
    with contextlib.suppress(OSError), asked.open("wb"):
        answer = b""
        try:
            if not ended.is_set():
                answer = os.fsencode(entry_script())
        except EnvkitError as error:
            log.error("%s %s", error.message, error.remedy)
        finally:
            asked.with_suffix(".new").write_bytes(answer)
            asked.with_suffix(".new").replace(asked)
