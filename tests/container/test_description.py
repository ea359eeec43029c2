"""Every way of starting an image gives a command the same files, variables and certificates."""

import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from envkit.container.folders import host_folders, past_links
from envkit.in_image.running.variables import command_variables
from envkit.model.lock_file import read_lock, write_lock
from envkit.sandbox.runner import Bind
from tests.export.conftest import locked_wheel, make_wheel
from tests.helpers import engines, envkit, unavailable
from tests.helpers.libraries import write
from tests.helpers.slurm import slurm

PROBE = """
import json, os, socket, subprocess, tempfile
env = os.environ
def can_write(folder):
    try:
        tempfile.TemporaryFile(dir=os.path.expanduser(folder)).close()
    except OSError:
        return False
    return True
with tempfile.TemporaryDirectory() as folder:
    socket.socket(socket.AF_UNIX).bind(folder + "/listener-12345678")
names = "KEPT HOME CUDNN_HOME CC PYTHONPATH VIRTUAL_ENV LANG SHELL XDG_CONFIG_HOME task image".split()
json.dump({
    "variables": {name: env.get(name) for name in names},
    "path": env["PATH"].split(":")[0],
    "host libraries": "/host/lib" in env["LD_LIBRARY_PATH"],
    "function": subprocess.run(["bash", "-c", "type module"], capture_output=True).returncode == 0,
    "id": env["ENVKIT_IMAGE_ID"] == json.load(open("/opt/envkit/image.json"))["id"],
    "writable": list(filter(can_write, (".", "~", "~/.cache", env["DATA"], "/tmp", "/opt/venv"))),
    "certificates": open(env["SSL_CERT_FILE"]).read(),
    "bound": os.listdir("/mnt/bound"),
    "temporary": os.path.realpath(tempfile.gettempdir()),
    "folder": os.getcwd(),
}, open("seen.json", "w"))
"""


@contextlib.contextmanager
def folder_in(parent):
    if not os.access(parent, os.W_OK):
        unavailable(f"{parent} is not writable")
    with tempfile.TemporaryDirectory(dir=parent, prefix="envkit-test-") as name:
        yield Path(name)


@pytest.fixture(scope="module")
def stack(first, tmp_path_factory):
    """The tiny stack, with an `ipykernel` that runs the probe, as a SIF, a module and a kernel."""
    top, lock, user = tmp_path_factory.mktemp("stack"), read_lock(first.lock), first.clone()
    wheel = locked_wheel(make_wheel(top, "ipykernel", "1.0", {"ipykernel_launcher.py": PROBE}), "local")
    write_lock(lock.model_copy(update={"packages": (*lock.packages, wheel)}), top / "probe.lock")
    user.envkit("export", top / "probe.lock", "--format=module", "--out", top)
    user.envkit("export", top / "probe.lock", "--format=kernel", "--out", top / "kernel.json")
    return top, user.env


def _run(runner):
    def start(top, env):
        with engines.ENGINES[runner]() as engine:
            image = next(top.rglob("*.sif")) if runner == "apptainer" else top / "probe.lock"
            envkit("run", image, "--runner", runner, "--", "python", "-c", PROBE, env=env | engine)

    return start


def _job(top, env):
    with slurm(nodes=1) as cluster:
        envkit("job", next(top.rglob("*.sif")), "--wait", "--", "python", "-c", PROBE, env=env | cluster)


def _call(*argv, env):
    subprocess.run(argv, env=os.environ | env, check=True)


def _module(top, env):
    _call(next(top.rglob("bin/python")), "-c", PROBE, env=env)


def _module_without_envkit(top, env):
    _call("bash", next(top.rglob("start.sh")), "python", "-c", PROBE, env=env)


def _kernel(top, env):
    argv = json.loads((top / "kernel.json").read_text())["argv"]
    _call(*(word.replace("{connection_file}", str(top / "connection.json")) for word in argv), env=env)


WAYS = {f"run-{runner}": _run(runner) for runner in engines.ENGINES}
WAYS |= {"job": _job, "module": _module, "module-without-envkit": _module_without_envkit, "kernel": _kernel}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_of_starting_sees_the_same(way, stack, tmp_path, monkeypatch):
    # /srv stands for a cluster's scratch. Nothing under /opt is shown unless a variable names it.
    with folder_in("/srv") as scratch, folder_in("/opt") as hidden, engines.apptainer() as apptainer:
        home, temporary = hidden / "home", scratch / ("long-" * 20)
        for folder in (home, temporary, scratch / "cache", scratch / "data"):
            folder.mkdir()
        (home / ".cache").symlink_to(scratch / "cache")
        write(hidden / "bound/given")
        host = {"HOME": home, "TMPDIR": temporary, "DATA": scratch / "data", "KEPT": "a $b\n'c'"}
        host |= {
            "SSL_CERT_FILE": write(hidden / "ca.pem", "ours"),
            "APPTAINER_BIND": f"{hidden}/bound:/mnt/bound",
        }
        host |= {"task": "mnli", "image": "cat.png"}
        host |= {"CUDNN_HOME": "/host", "CC": "icc", "PYTHONPATH": "/host", "LD_LIBRARY_PATH": "/host/lib"}
        host |= {"BASH_FUNC_module%%": "() { :\n}", "SHELL": "/bin/zsh", "XDG_CONFIG_HOME": home / "config"}
        monkeypatch.chdir(tmp_path)
        WAYS[way](stack[0], {name: str(value) for name, value in (stack[1] | apptainer | host).items()})
    assert json.loads((tmp_path / "seen.json").read_text()) == {
        "variables": {
            **{"KEPT": host["KEPT"], "HOME": str(home), "XDG_CONFIG_HOME": f"{home}/config"},
            **{"CUDNN_HOME": None, "CC": None, "PYTHONPATH": "", "VIRTUAL_ENV": "/opt/venv"},
            **{"LANG": "C.UTF-8", "SHELL": "/bin/bash", "task": "mnli", "image": "cat.png"},
        },
        "path": "/opt/venv/bin",
        "host libraries": False,
        "function": False,
        "id": True,
        "writable": [".", "~", "~/.cache", f"{scratch}/data", "/tmp"],
        "certificates": "ours",
        "bound": ["given"],
        "temporary": str(temporary),
        "folder": str(tmp_path),
    }


def shown(in_image=(), binds=()):
    rule = host_folders(in_image, binds, [])
    return {bind.inside for bind in rule.binds([], [bind.inside for bind in binds])}


def test_the_systems_folders_are_never_shown():
    assert {"/tmp", "/var/tmp", "/home", "/srv"} <= shown(["/home/ubuntu"])
    assert (
        not {"/usr", "/usr/bin", "/usr/local", "/opt", "/etc", "/var", "/var/lib", "/run", "/lib"} & shown()
    )


def test_a_folder_with_files_of_the_image_or_a_new_mount_point_is_shown_by_its_other_entries():
    with folder_in("/srv") as data, folder_in("/srv") as both:
        for found in (shown([str(both)]), shown(binds=[Bind(data, "/srv/no-such-folder/deep")])):
            assert str(data) in found
            assert "/srv" not in found
        assert str(both) not in shown([str(both)])


def test_a_bind_at_a_link_of_the_host_goes_where_the_link_leads(tmp_path):
    (tmp_path / "link").symlink_to(write(tmp_path / "real/file").parent)
    bind = Bind(tmp_path / "link", f"{tmp_path}/link")
    assert past_links(bind, [Bind(tmp_path, str(tmp_path))]).inside == f"{tmp_path}/real"


def test_a_tmpdir_that_this_host_lacks_is_dropped():
    assert "TMPDIR" not in command_variables({"TMPDIR": "/no/such/folder"}, {}, {})


def test_a_variable_passes_by_name_although_it_names_the_hosts_tools(root):
    done = envkit("run", root, "--env", "CC", "--", "printenv", "CC", env={"CC": "icc"})
    assert done.stdout == "icc\n"
    assert "is not set" in envkit("run", root, "--env", "NO_SUCH_NAME", "--", "true", status=2).stderr


def test_the_configs_binds_count_and_one_that_this_machine_lacks_is_named(root, tmp_path):
    write(tmp_path / "sets/one")
    config = write(tmp_path / "config.toml", f'binds = ["{tmp_path}/sets:/data:ro", "/only/on/nodes"]\n')
    done = envkit("run", root, "--", "ls", "/data", env={"ENVKIT_CONFIG": config})
    assert (done.stdout, "/only/on/nodes" in done.stderr) == ("one\n", True)
