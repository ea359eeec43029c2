"""The runner for hosts that allow user namespaces and have no bubblewrap."""

import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL
from typing import IO

from envkit.sandbox import foreground
from envkit.sandbox.runner import Sandbox, Workspace
from envkit.sandbox.skeleton import make_skeleton
from envkit.sandbox.supervised import Supervised
from envkit.support import process

_PROGRAM = Path(__file__).with_name("namespaces.py")


@dataclass
class Builtin:
    cache: Workspace
    name: str = "builtin"

    def run(self, sandbox: Sandbox, output: IO[bytes] | None = None) -> int:
        supervised = Supervised(sandbox.command) if sandbox.isolated and output is None else None
        with (
            self.cache.small_scratch("run") as scratch,
            tempfile.TemporaryFile(dir=scratch, buffering=0) as file,
        ):
            mounts = make_skeleton(sandbox.root, sandbox.binds, scratch / "root")
            request = {
                "root": os.path.realpath(scratch / "root"),
                "mounts": [(os.path.realpath(bind.host), bind.inside, bind.writable) for bind in mounts],
                "command": supervised.command if supervised else sandbox.command,
                "env": dict(sandbox.env),
                "cwd": sandbox.cwd,
                "isolated": sandbox.isolated,
                "keep_terminal": output is None,
            }
            file.write(json.dumps(request).encode())
            file.seek(0)
            # It keeps envkit's own variables, since a Python from a cluster's module may need them to start.
            argv = [sys.executable, "-S", "-P", str(_PROGRAM), str(file.fileno())]
            if output is None:
                os.set_inheritable(file.fileno(), True)
                return foreground.run_client(argv, None, None, supervised.send if supervised else None)
            streams = {"stdin": DEVNULL, "stdout": output, "stderr": output}
            with process.started(argv, pass_fds=[file.fileno()], **streams) as child:
                return foreground.shell_status(child.wait())
