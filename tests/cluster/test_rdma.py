"""A job's task on a real kernel with soft-RoCE, in two virtual machines. They have no scheduler."""

import re
import shutil

import pytest

from tests.helpers import envkit, envkit_json
from tests.helpers.guests import RDMA, guests
from tests.helpers.stacks import define

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["x86_64", "aarch64"])
def nodes(request, tmp_path_factory):
    """Each has the image as its root, and the files that a job's script would mount."""
    folder, cpu = tmp_path_factory.mktemp("rdma"), request.param
    packages = ["ibverbs-providers", "ibverbs-utils", "iproute2"]
    stack = define(folder, platforms=[cpu], system_packages=packages)
    (image,) = envkit_json("build", stack, "--format=squashfs", "--out", folder)["images"]
    script = envkit("job", image["path"], "--nodes=2", "--", "true", cwd=folder).stdout
    with guests(cpu, RDMA, image["path"]) as pair:
        for source, name in re.findall(r"source=([^,]+),destination=/opt/envkit-task/([\w.]+)", script):
            (shutil.copytree if name == "code" else shutil.copy)(source, pair[0].share / name)
        for guest in pair:
            assert guest.run("enter /disk uname -m") == f"{cpu}\n"
            guest.run("enter /disk mkdir /opt/envkit-task")
            guest.run("enter /disk cp -r /share/code /share/task.json /opt/envkit-task")
            guest.run("enter /disk rdma link add rxe0 type rxe netdev eth0")
        yield pair


def task(nodes, rank, command):
    job = f"SLURM_JOB_ID=1 SLURM_PROCID={rank} ENVKIT_NODES='guest1 guest2' MASTER_ADDR={nodes[0].address}"
    start = "python -I -S /opt/envkit-task/code task"
    return nodes[rank].start(f"{job} MASTER_PORT=20001 enter /disk {start} sh -c '{command}'")


def test_the_fabric_is_found_and_the_images_own_verbs_cross_it(nodes):
    # The second address of a RoCE port is its IPv4 one.
    ping = "echo NCCL_NET=$NCCL_NET; ibv_rc_pingpong --gid-idx=1 --iters=20 --events --chk"
    server = task(nodes, 0, ping)
    nodes[0].run("for try in $(seq 600); do netstat -ltn | grep -q :18515 && break; sleep 1; done")
    client = task(nodes, 1, f"{ping} $MASTER_ADDR")
    for (status, output), other in zip((client(), server()), nodes, strict=True):
        assert status == 0, output
        assert "NCCL_NET=IB\n" in output
        assert re.search(rf"remote address:.* GID ::ffff:{other.address}\n163840 bytes in", output), output
    assert "network infiniband" in server()[1]


def test_a_link_that_is_down_stops_the_job(nodes):
    nodes[1].run("ip link set eth0 down")
    try:
        status, output = task(nodes, 1, "echo the command ran")()
    finally:
        nodes[1].run("ip link set eth0 up")
    assert status == 1
    assert "envkit: error [" in output
    assert "no active" in output
    assert "the command ran" not in output
