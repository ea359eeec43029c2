import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

from envkit.sandbox.engines import failure_reason
from envkit.sandbox.runner import Bind, Sandbox
from envkit.sandbox.select import select_runner
from tests.helpers import require

SYSTEM = tuple(Bind(Path(it).resolve(), it) for it in ("/usr", "/bin", "/lib", "/lib64") if os.path.isdir(it))


def test_a_compile_sees_no_network_no_host_variables_and_cannot_change_its_root(
    engine, cache, tmp_path, monkeypatch
):
    for name, value in (engine | {"HOST_ONLY": "1"}).items():
        monkeypatch.setenv(name, value)
    require("bwrap")
    root, work = tmp_path / "root", tmp_path / "a, b"
    (root / "opt/given").mkdir(parents=True)
    (root / "opt/given/file").write_text("from the root\n")
    work.mkdir()
    script = f"""
        cat /opt/given/file; id -u; cat /proc/sys/kernel/hostname
        grep -o '^ *[a-z0-9]*:' /proc/net/dev | tr -d ' '
        env | grep -o '^[A-Z_]*=' | sort | xargs
        for path in /new /opt/given/new /opt/given/file; do touch $path 2>/dev/null && echo wrote $path; done
        test -e {tmp_path} && echo sees the host
        printf %s "$TEXT" > made; exit 7
    """
    env = {"PATH": "/usr/bin:/bin", "TEXT": "$(id) 'a'\nb"}
    binds = (*SYSTEM, Bind(work, "/opt/work", writable=True))
    runner = select_runner(cache, name=engine["ENVKIT_RUNNER"])
    with (tmp_path / "log").open("wb") as output:
        status = runner.run(Sandbox(root, ("sh", "-c", script), env, binds, "/opt/work"), output)
    said = (tmp_path / "log").read_text().splitlines()
    assert status == 7, said
    assert said[-5:] == ["from the root", str(os.getuid()), "envkit", "lo:", "PATH= PWD= TEXT="]
    assert (work / "made").read_text() == env["TEXT"]
    assert [str(path.relative_to(root)) for path in sorted(root.rglob("*"))] == [
        "opt",
        "opt/given",
        "opt/given/file",
    ]


SLEEPER = """
import sys
from pathlib import Path
from envkit.store.cache import Cache
from envkit.model.config import Config
from envkit.sandbox.runner import Sandbox
from envkit.sandbox.select import select_runner
from tests.container.test_runners import SYSTEM
folder, name, seconds = Path(sys.argv[1]), *sys.argv[2:]
runner = select_runner(Cache(Config(cache_dir=folder / "cache")), name=name)
runner.run(Sandbox(folder / "root", ("/bin/sleep", seconds), {}, SYSTEM), (folder / "log").open("wb"))
"""


def test_a_sandbox_ends_when_envkit_is_killed(engine, tmp_path):
    def comes_to(running):
        for _ in range(600):
            commands = []
            for path in Path("/proc").glob("[0-9]*/cmdline"):
                with contextlib.suppress(OSError):
                    commands.append(path.read_bytes())
            if (f"/bin/sleep\0{seconds}\0".encode() in commands) == running:
                return True
            time.sleep(0.1)
        return False

    require("bwrap")
    (tmp_path / "root").mkdir()
    seconds = f"120.{os.getpid()}"
    command = [sys.executable, "-c", SLEEPER, tmp_path, engine["ENVKIT_RUNNER"], seconds]
    with subprocess.Popen(command, env=os.environ | engine, cwd=Path(__file__).parents[2]) as child:
        started = comes_to(True)
        child.kill()
    assert started and comes_to(False)


def test_an_engines_reason_is_its_error_line_without_colours():
    assert (
        failure_reason(b"INFO: starting\n\x1b[91mERROR  : no capability\n\x1b[0m") == "ERROR  : no capability"
    )


def test_the_built_in_runner_stands_in_where_bubblewrap_is_not_installed(cache, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert select_runner(cache, name="bubblewrap").name == "builtin"
