"""No test machine has a fast network. sysfs is a stand-in; the libraries and containers are real."""

import json
import os
import subprocess

import pytest

from envkit.in_image.running.network import prefer_own_nccl
from tests.helpers import envkit, envkit_json
from tests.helpers.hello import hello_image
from tests.helpers.jobs import add_fabric, add_plugin, programs, run_under_pbs
from tests.helpers.libraries import write

REPORT = """
import ctypes, json, os
seen = dict(os.environ)
if seen.get("FI_PROVIDER"):
    seen["answer"] = ctypes.CDLL("libnccl-net.so").answer()
    seen["mapped"] = sorted({line.split()[-1] for line in open("/proc/self/maps") if "/host-lib" in line})
json.dump(seen, open(os.environ["RANK"], "w"))
"""


@pytest.fixture
def job(apptainer, tmp_path):
    """Runs a job on two nodes, and returns how it ended and what its second node saw."""

    def run(*options, env, **more):
        done = run_under_pbs(
            tmp_path, hello_image("sif"), options, ["python", "-c", REPORT], apptainer | env, **more
        )
        return done, json.loads((tmp_path / "0").read_text()) if done.returncode == 0 else None

    return run


@pytest.mark.parametrize("kind", ["infiniband", pytest.param("roce", marks=pytest.mark.slow)])
def test_on_verbs_tcp_becomes_an_error(job, tmp_path, kind):
    done, seen = job(env=add_fabric(tmp_path, kind))
    assert done.returncode == 0, done.stderr
    assert (seen["NCCL_NET"], seen["ENVKIT_NETWORK"]) == ("IB", "infiniband")


@pytest.mark.parametrize(
    ("kind", "provider", "name"),
    [("slingshot", "cxi", "libnccl-net.so"), ("efa", "efa", "libnccl-net-ofi.so")],
)
def test_the_hosts_plugin_loads_in_the_image_with_only_the_libraries_that_the_image_lacks(
    job, tmp_path, tmp_path_factory, kind, provider, name
):
    folder = add_plugin(tmp_path_factory.mktemp("host"), name)
    env = add_fabric(tmp_path, kind) | {"LD_LIBRARY_PATH": str(folder), "FI_MR_CACHE_MONITOR": "mine"}
    done, seen = job(env=env)
    assert done.returncode == 0, done.stderr
    assert (seen["NCCL_NET"], seen["FI_PROVIDER"], seen["answer"]) == ("AWS Libfabric", provider, 42)
    brought = ["libcxi.so.1", "libefa.so.1", "libfabric.so.1", "libnccl-net.so"]
    assert [os.path.basename(path) for path in seen["mapped"]] == brought
    assert str(folder) not in seen["LD_LIBRARY_PATH"]
    assert seen["FI_MR_CACHE_MONITOR"] == "mine"
    assert seen.get("SLINGSHOT_VNIS") == ("77" if kind == "slingshot" else None)


FAULTS = [
    ({"glibc": "2.38"}, "host-libs-need-newer-glibc", 'debian = "trixie"'),
    ({"cudart": 12}, "wheel-built-for-other-cuda-major", "a plugin for CUDA 13"),
]


@pytest.mark.parametrize(("fault", "cause", "cure"), FAULTS)
def test_a_plugin_that_cannot_load_is_refused_with_the_cure_at_once_and_again_on_the_nodes(
    job, tmp_path, fault, cause, cure
):
    host = {"LD_LIBRARY_PATH": str(add_plugin(tmp_path, **fault))}
    arguments = ("job", hello_image("sif"), "-N2", "--network=slingshot", "--", "true")
    refused = envkit(*arguments, env=host, status=2)
    done, _ = job("--network=slingshot", env=add_fabric(tmp_path, "slingshot") | host)
    assert done.returncode == 1
    for said in (refused.stderr, done.stderr):
        assert f"error [{cause}]" in said
        assert cure in said
    assert not (tmp_path / "0").exists()


@pytest.mark.parametrize(
    ("network", "state", "said"),
    [("infiniband", "1: DOWN", "no active InfiniBand"), ("efa", "4: ACTIVE", "No aws-ofi-nccl plugin")],
)
def test_a_job_does_not_start_without_the_network_that_it_names(job, tmp_path, network, state, said):
    done, _ = job(f"--network={network}", env=add_fabric(tmp_path, network, state))
    assert done.returncode == 1
    assert "error [nccl-fell-back-to-sockets]" in done.stderr
    assert said in done.stderr


@pytest.mark.parametrize(
    ("options", "env", "expected"),
    [
        (["--network=tcp"], {"NCCL_NET": "IB"}, "Socket"),
        ([], {"NCCL_IB_DISABLE": "1"}, None),
        (["--network=infiniband", "--env=NCCL_NET=IBext"], {}, "IBext"),
    ],
)
def test_the_user_can_ask_for_another_network(job, tmp_path, options, env, expected):
    _, seen = job(*options, env=add_fabric(tmp_path, "infiniband") | env)
    assert seen.get("NCCL_NET") == expected


def test_cards_with_no_active_port_stop_a_job_that_names_no_network(job, tmp_path):
    done, _ = job(env=add_fabric(tmp_path, "infiniband", "1: DOWN"))
    assert done.returncode == 1
    assert "no active InfiniBand" in done.stderr


def test_the_images_nccl_comes_before_one_that_a_site_brings(tmp_path):
    own = write(tmp_path / "venv/lib/python3.12/site-packages/nvidia/nccl/lib/libnccl.so.2").parent
    other = write(tmp_path / "host/libnccl.so.2").parent
    for from_the_site, expected in ((str(other), f"/mine:{own}:{other}"), ("", f"/mine:{other}")):
        env = {"LD_LIBRARY_PATH": f"/mine:{other}"}
        prefer_own_nccl(env, from_the_site, tmp_path / "venv")
        assert env["LD_LIBRARY_PATH"] == expected


@pytest.mark.slow
def test_one_node_is_not_forced_onto_the_network(job, tmp_path):
    _, seen = job("--network=slingshot", env=add_fabric(tmp_path, "slingshot"), hosts=["only"])
    assert "NCCL_NET" not in seen


@pytest.mark.slow
def test_an_image_with_no_nccl_is_only_warned_of_a_missing_plugin(job, tmp_path):
    done, seen = job(env=add_fabric(tmp_path, "slingshot"))
    assert "warning [nccl-fell-back-to-sockets]" in done.stderr
    assert "NCCL_NET" not in seen


def test_under_slurm_the_nodes_are_surveyed_and_the_plugin_is_found_by_the_profile(cluster, tmp_path):
    add_plugin(tmp_path / "v1.9", glibc="2.38")
    add_plugin(tmp_path / "v1.10")
    (tmp_path / "config.toml").write_text(
        f'[sites.default]\nnetwork = "slingshot"\nfast-network.library-folders = ["{tmp_path}/v*/lib"]\n'
    )
    env = cluster | add_fabric(tmp_path, "slingshot") | {"ENVKIT_CONFIG": tmp_path / "config.toml"}
    envkit("job", hello_image("sif"), "-N2", "--wait", "--", "python", "-c", REPORT, env=env, cwd=tmp_path)
    assert [json.loads((tmp_path / rank).read_text())["answer"] for rank in "01"] == [42, 42]


def test_check_fails_where_the_named_network_is_absent(cluster):
    arguments = ("check", hello_image("sif"), "--slurm", "-N2", "--no-gpu", "--network=infiniband")
    report = envkit_json(*arguments, env=cluster, status=1)
    assert (report["network"]["expected"], report["network"]["used"]) == ("infiniband", "tcp")
    failed = {(check["name"], check["cause"]) for check in report["checks"] if check["status"] == "failed"}
    assert failed == {("network", "nccl-fell-back-to-sockets")}


def test_enroots_mellanox_hook_gets_its_variables(tmp_path):
    arguments = ("job", hello_image("squashfs"), "--runtime=pyxis", "-N2", "--env=MELLANOX_MOUNT_DRIVER=1")
    envkit(*arguments, "--out=job.sh", "--", "true", cwd=tmp_path)
    srun = '#!/bin/bash\nif [[ $* == *envkit-survey* ]]; then exec "${@: -3}"; fi\nenv | grep ^MELLANOX_'
    env = programs(tmp_path / "bin", srun=srun, scontrol="#!/bin/sh\necho node1; echo node2")
    env |= add_fabric(tmp_path, "infiniband") | {"SLURM_JOB_ID": "1"}
    done = subprocess.run([tmp_path / "job.sh"], env=os.environ | env, capture_output=True, text=True)
    assert sorted(done.stdout.split()) == ["MELLANOX_MOUNT_DRIVER=1", "MELLANOX_VISIBLE_DEVICES=all"]
