"""`--launch ray`. Ray itself starts only in a network namespace that has no route out."""

import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
from pathlib import Path

import pytest

from tests.helpers import envkit, envkit_json, require
from tests.helpers.hello import hello_image
from tests.helpers.slurm import slurm
from tests.helpers.stacks import define

ADDRESS = "192.0.2.1"
CLONE_NEWNET = 0x40000000

DRIVER = """
import json, os, subprocess, sys, urllib.error, urllib.request
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

@ray.remote
def where():
    subprocess.Popen(["setsid", "sleep", "6001"])
    return os.environ["SLURMD_NODENAME"], os.environ["HOME"]

def status_without_token(url):
    request = urllib.request.Request(url, data=b"{}")
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code

url = ray.init().dashboard_url
places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
seen = {"tasks": sorted(ray.get([where.options(scheduling_strategy=it).remote() for it in places]))}
kv = ray.experimental.internal_kv
agents = kv._internal_kv_list("DASHBOARD_AGENT_ADDR_NODE_ID", namespace="dashboard")
agents = [json.loads(kv._internal_kv_get(key, namespace="dashboard")) for key in agents]
urls = [f"http://{url}/api/jobs/", *(f"http://{ip}:{port}/api/job_agent/jobs/" for ip, port, _ in agents)]
seen["without a token"] = list(map(status_without_token, urls))
seen["submitted"] = subprocess.call(["ray", "job", "submit", "--", "touch", os.path.abspath("submitted")])
another = os.environ | {"RAY_AUTH_TOKEN": "0" * 64}
connect = [sys.executable, "-c", "import ray; ray.init()"]
tried = subprocess.run(connect, env=another, capture_output=True, text=True)
seen["with another token"] = [tried.returncode, tried.stderr]
seen["folder"] = ray._private.worker._global_node.get_temp_dir_path()
print(json.dumps(seen), file=open("seen.jsonl", "a"))
sys.exit(5)
"""


@contextlib.contextmanager
def no_route_out():
    """For this thread, and the processes that it starts."""
    libc, ip = ctypes.CDLL(None), require("ip")
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(CLONE_NEWNET):
            pytest.skip("only root can make a network namespace")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            subprocess.run([ip, "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
            assert not subprocess.check_output([ip, "route"])
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


def processes_here():
    """The command lines of the other processes in this network namespace."""
    found, own = {}, os.readlink("/proc/thread-self/ns/net")
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.readlink(path / "ns/net") == own:
                found[path.name] = (path / "cmdline").read_bytes()
    return {pid: line for pid, line in found.items() if not line.startswith(b"slurmstepd")}


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.54.0", "2.61.0"])
def test_a_task_runs_on_each_of_two_nodes_for_this_job_alone_and_nothing_is_left(
    apptainer, tmp_path, version
):
    stack = define(
        tmp_path,
        dependencies=[f"ray[default]=={version}"],
        exclude_newer="2026-12-26",
        system_packages=["util-linux"],
    )
    (image,) = envkit_json("build", stack, "--format=sif", "--out", tmp_path)["images"]
    with no_route_out(), slurm() as cluster, socket.create_server(("127.0.0.1", 0)) as proxy:
        # Ray's probes of metadata services and its reports would all go to this proxy.
        env = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{proxy.getsockname()[1]}")
        env |= {"no_proxy": f"127.0.0.1,localhost,{ADDRESS}"}
        before = processes_here()
        arguments = ("job", image["path"], "-N2", "--launch=ray", f"--env=MASTER_ADDR={ADDRESS}", "--wait")
        envkit(
            *arguments, "--", "python", "-c", DRIVER, env=cluster | apptainer | env, cwd=tmp_path, status=5
        )
        assert processes_here() == before
        assert not select.select([proxy], [], [], 0)[0], proxy.accept()[0].recv(1000)
    (seen,) = map(json.loads, (tmp_path / "seen.jsonl").read_text().splitlines())
    assert seen["tasks"] == [[node, os.environ["HOME"]] for node in ("node1", "node2")]
    assert seen["without a token"] == [401] * 3
    assert (seen["submitted"], (tmp_path / "submitted").exists()) == (0, True)
    status, said = seen["with another token"]
    assert status and "AuthenticationError" in said
    assert Path(seen["folder"]).parent.stat().st_mode & 0o777 == 0o700


def test_an_image_without_ray_is_refused_before_the_queue():
    done = envkit("job", hello_image("sif"), "--launch=ray", "--", "true", status=2)
    assert "ray>=2.54" in done.stderr


def test_a_ray_that_takes_jobs_without_a_token_is_refused():
    arguments = ("job", hello_image("sif"), "--launch=ray", "--env=ENVKIT_WITH=ray==2.53.0", "--", "true")
    assert "takes work from anyone" in envkit(*arguments, status=2).stderr
