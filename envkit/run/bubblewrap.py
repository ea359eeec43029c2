"""The default runner."""

from dataclasses import dataclass
from typing import IO

from envkit import process
from envkit.run.sandbox import Sandbox


@dataclass
class Bubblewrap:
    program: tuple[str, ...]
    """The words that start bwrap: the locked one needs its own loader in front."""
    name: str = "bubblewrap"

    def run(self, sandbox: Sandbox, output: IO[bytes] | None = None) -> int:
        argv = [*self.program, "--die-with-parent", "--unshare-all", "--hostname", "envkit", "--new-session"]
        argv += ["--cap-drop", "ALL", "--ro-bind", str(sandbox.root), "/", "--proc", "/proc", "--dev", "/dev"]
        for bind in sandbox.binds:
            argv += ["--bind" if bind.writable else "--ro-bind", str(bind.host), bind.inside]
        argv += ["--chdir", sandbox.cwd, "--clearenv"]
        for name, value in sandbox.env.items():
            argv += ["--setenv", name, value]
        return process.call([*argv, "--", *sandbox.command], env={}, output=output)
