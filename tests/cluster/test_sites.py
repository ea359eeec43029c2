"""No site was run. These tests read the scripts, and run them with stand-ins for each site's own programs."""

import functools
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

import envkit as api
from envkit.api.sites import list_sites
from envkit.cluster.schedulers import pbs, slurm
from envkit.cluster.site import load_site, shipped_sites
from envkit.formats.image_files import read_image_info
from envkit.model.config import Config, Site, load_config
from tests.helpers import engines, require
from tests.helpers.hello import hello_image
from tests.helpers.jobs import add_fabric, add_plugin, programs, run_under_pbs
from tests.helpers.libraries import write

EXPECTED = {
    "alps": ["--gres=gpu:4", "--cpus-per-task=288", "--environment=", 'aws_ofi_nccl.variant = "cuda13"'],
    "isambard": ["module load brics/apptainer-multi-node", "/host/adapt.sh", "--network=disable_rdzv_get"],
    "perlmutter": [
        "--qos=regular",
        "--constraint=gpu",
        "--cpus-per-task=128",
        "podman-hpc run",
        "--nccl-cu13",
    ],
    "polaris": ["select=8:system=polaris\n", "-l filesystems=home:eagle", "-A A\n", "mpiexec", "--fakeroot"],
    "jupiter": ["--partition=booster", '"NCCL_NET": "IB"'],
    "deltaai": ["--partition=ghx4", "module load nccl-ofi-plugin", "single_node_vni"],
    "leonardo": ["--partition=boost_usr_prod", "--cpus-per-task=32", '"NCCL_NET": "IB"'],
    "miyabi": ["select=8:mpiprocs=1\n", "-W group_list=A\n", "mpiexec"],
    "aws-parallelcluster": [
        "--exclusive",
        "--gres=gpu:8",
        "--container-image=",
        '"FI_PROVIDER": "efa"',
        "--mem=0",
    ],
}


@functools.cache
def image():
    return api.Image.open("hello-cuda")


@pytest.fixture(autouse=True)
def newer_driver_at_isambard(monkeypatch):
    """Its own is too old for hello-cuda, which `tests/drivers` shows."""
    sites = shipped_sites()
    monkeypatch.setitem(sites, "isambard", sites["isambard"].model_copy(update={"driver": "580"}))


def script(**settings):
    return image().job(["torchrun", "train.py"], **{"account": "A", "nodes": 8} | settings).script


def test_the_shipped_sites_are_listed_as_not_run():
    assert {site.name: site.tested for site in list_sites()} == dict.fromkeys(EXPECTED, False)


@pytest.mark.parametrize("site", EXPECTED)
def test_a_sites_script_has_what_its_manual_asks_for(site):
    written = script(site=site)
    written += Path(re.search(r"/[^\s'=]*/job-files/\w+\.json", written)[0]).read_text()
    assert [text for text in EXPECTED[site] if text not in written] == []
    assert ("#PBS -A" in written) == (site == "polaris")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        *(
            pytest.param(settings, marks=pytest.mark.slow)
            for settings in ({"launch": "gpu"}, {"launch": "mpi"}, {"network": "tcp"}, {"network": "auto"})
        ),
    ],
    ids=str,
)
def test_every_sites_script_passes_shellcheck(tmp_path, settings):
    paths = [write(tmp_path / f"{site}.sh", script(site=site, **settings)) for site in shipped_sites()]
    paths.append(write(tmp_path / "pbs.sh", script(scheduler="pbs", gpus_per_node=2, **settings)))
    paths += [re.search(r"source (\S+/job-files/\S+)", path.read_text())[1] for path in paths]
    done = subprocess.run([require("shellcheck"), *paths], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("settings", [{"network": "tcp"}, {"nodes": 1}])
def test_a_sites_network_is_left_out_on_tcp_and_on_one_node(settings):
    assert "adapt.sh" not in script(site="isambard", **settings)


def test_a_users_profile_extends_a_shipped_one(tmp_path, monkeypatch):
    text = """
        [sites.Leonardo]
        account = "mine"
        [sites.default]
        extends = "perlmutter"
        runtime = "apptainer"
        directives = ["--mail-type=END"]
        fast-network.env.A = "1"
        [sites.polaris]
        scheduler = "pbs"
        [sites.loop]
        extends = "loop"
    """
    monkeypatch.setenv("ENVKIT_CONFIG", str(write(tmp_path / "config.toml", text)))
    config = load_config()
    assert load_site(config, "leonardo") == shipped_sites()["leonardo"].model_copy(update={"account": "mine"})
    mine = load_site(config, None)
    assert (mine.runtime, mine.directives[0], mine.directives[-1]) == (
        "apptainer",
        "--constraint=gpu",
        "--mail-type=END",
    )
    assert (mine.fast_network.env, mine.fast_network.runtime_options) == ({"A": "1"}, ())
    assert load_site(config, "polaris") == Site(scheduler="pbs")
    with pytest.raises(api.InputError, match="extends itself"):
        load_site(config, "loop")


def test_pbs_takes_a_group_and_file_systems():
    site = load_site(Config(), None, scheduler="pbs", account="p", group="g1", filesystems="home:eagle")
    assert {"-A p", "-W group_list=g1", "-l filesystems=home:eagle"} <= set(pbs.directives(site, "job", 1))


def test_waiting_for_a_failed_pbs_job_explains_it(tmp_path, monkeypatch):
    said = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    qsub = f"#!/bin/sh\ncat >/dev/null; echo 89.server; echo '{said}' >train.o89; exit 1"
    monkeypatch.setenv("PATH", programs(tmp_path / "bin", qsub=qsub)["PATH"])
    monkeypatch.chdir(tmp_path)
    done = api.Image.open(hello_image("sif")).job(["true"], scheduler="pbs", name="train", wait=True)
    assert (done.status, done.log.name) == (1, "train.o89")
    assert [found.cause for found in done.diagnosis.causes] == ["gpu-out-of-memory"]


def test_a_job_with_no_command_runs_the_images_own(monkeypatch):
    with pytest.raises(api.InputError, match="no command"):
        image().job()
    info = read_image_info(hello_image("sif")).model_copy(update={"command": ("serve", "it all")})
    monkeypatch.setattr("envkit.images.file.read_image_info", lambda *_: info)
    assert "command=(serve 'it all')\n" in api.Image.open(hello_image("sif")).job().script


SINFO = "#!/bin/sh\necho 'gpu* 64 500000 gpu:h100:4(S:0-1),nic:2'; echo 'cpu 128 250000 (null)'"


@pytest.mark.parametrize(
    ("profile", "tasks", "asked"),
    [
        ({"gpus_per_node": 1}, 1, ["--cpus-per-task=16"]),
        ({"gpus_per_node": 2}, 2, ["--cpus-per-task=16"]),
        ({"gpus_per_node": 4}, 1, ["--exclusive"]),
        ({"queue": "cpu"}, 1, ["--exclusive"]),
        ({"directives": ["--gres=gpu:h100:3"]}, 1, ["--cpus-per-task=48"]),
        ({"directives": ["--gpus=4"]}, 1, ["--cpus-per-task=32"]),
        ({"gpus_per_node": 2, "queue": "elsewhere"}, 1, ["--cpus-per-task=8"]),
        ({"gpus_per_node": 2, "directives": ["-c 3"]}, 1, []),
    ],
)
def test_a_slurm_job_asks_for_the_cpus_that_go_with_its_gpus(tmp_path, monkeypatch, profile, tasks, asked):
    monkeypatch.setenv("PATH", programs(tmp_path, sinfo=SINFO)["PATH"])
    lines = slurm.job_directives(Site(**profile), "job", 2, None, tasks)
    assert [line for line in lines if line.startswith(("--cpus", "--exclusive"))] == asked


@pytest.mark.parametrize(
    ("site", "asked"),
    [
        ({}, True),
        ({"directives": ["--mem=10G"]}, False),
        ({"default_memory": True}, False),
        ({"gpus_per_node": 1}, False),
    ],
)
def test_a_whole_node_comes_with_its_memory(tmp_path, monkeypatch, site, asked):
    monkeypatch.setenv("PATH", programs(tmp_path, sinfo=SINFO)["PATH"])
    assert ("--mem=0" in slurm.job_directives(Site(**site), "job", 2, None, 1)) == asked


def test_a_sites_cpu_chooses_the_image_unless_the_user_has():
    assert image().job(["true"], site="isambard").image.name == "hello-cuda-aarch64.sif"
    chosen = api.Image.open("hello-cuda", platform="x86_64")
    assert chosen.job(["true"], site="isambard").image.name == "hello-cuda-x86_64.sif"


def test_the_container_engine_gets_an_environment_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    api.Image.open(hello_image("squashfs")).job(
        ["true"], site="alps", nodes=2, binds=['/a"${B}'], out="job.sh"
    )
    srun = '#!/bin/bash\n[[ $* == *envkit-survey* ]] && exec echo -e "/both\\n/both\\n/one"\n'
    srun += 'for word; do if [[ $word == --environment=* ]]; then cat "${word#*=}"; fi; done'
    env = programs(tmp_path / "bin", srun=srun, scontrol="#!/bin/sh\necho a; echo b") | {"SLURM_JOB_ID": "1"}
    written = tomllib.loads(subprocess.check_output(["./job.sh"], env=os.environ | env, text=True))
    assert (Path(written["image"]).name, written["workdir"]) == (hello_image("squashfs").name, str(tmp_path))
    assert {'/a"$${B}:/a"$${B}', f"{tmp_path}:{tmp_path}", "/both"} <= set(written["mounts"])
    assert "/one" not in written["mounts"]
    assert written["annotations"]["com"]["hooks"]["aws_ofi_nccl"] == {"enabled": "true", "variant": "cuda13"}


SAVE = ["python", "-c", "import json, os; json.dump(dict(os.environ), open(os.environ['RANK'], 'w'))"]


def seen_by(folder, ranks, *names):
    return [
        tuple(json.loads((folder / str(rank)).read_text())[name] for name in names) for rank in range(ranks)
    ]


@pytest.mark.slow
def test_a_plugin_that_the_sites_wrapper_supplies_is_used(apptainer, tmp_path):
    add_plugin(tmp_path / "host")
    adapt = '#!/bin/bash\nexport LD_LIBRARY_PATH=/host/lib:$LD_LIBRARY_PATH\nexec "$@"'
    write(tmp_path / "host/adapt.sh", adapt).chmod(0o755)
    config = write(tmp_path / "config.toml", '[sites.default]\nextends = "isambard"\ndriver = "580"\n')
    env = apptainer | add_fabric(tmp_path, "slingshot")
    env |= {"ENVKIT_CONFIG": str(config), "APPTAINER_BINDPATH": f"{tmp_path}/host:/host"}
    done = run_under_pbs(tmp_path, hello_image("sif"), [], SAVE, env)
    assert done.returncode == 0, done.stderr
    ((net, protocol, path),) = seen_by(tmp_path, 1, "NCCL_NET", "FI_CXI_RDZV_PROTO", "LD_LIBRARY_PATH")
    assert (net, protocol, path.split(":")[0]) == ("AWS Libfabric", "alt_read", "/host/lib")
    assert (tmp_path / "modules").read_text() == "load brics/apptainer-multi-node\n"


RANKS = [("0", "0", "0", "4"), ("1", "1", "0", "4"), ("2", "0", "1", "4"), ("3", "1", "1", "4")]


def test_crays_mpiexec_starts_a_rank_for_each_gpu_near_its_cores(apptainer, tmp_path):
    config = write(tmp_path / "config.toml", "[sites.default]\ncpus-per-gpu = 8\nreverse-gpus = true\n")
    options, env = ["--launch=gpu", "--gpus-per-node=2"], apptainer | {"ENVKIT_CONFIG": str(config)}
    done = run_under_pbs(tmp_path, hello_image("sif"), options, SAVE, env)
    assert done.returncode == 0, done.stderr
    assert seen_by(tmp_path, 4, "RANK", "LOCAL_RANK", "NODE_RANK", "WORLD_SIZE") == RANKS
    assert seen_by(tmp_path, 1, "CUDA_VISIBLE_DEVICES") == [("1,0",)]
    assert "--ppn 2 --depth 8 --cpu-bind depth" in (tmp_path / "pals/bin/arguments").read_text()


@pytest.mark.slow
def test_open_mpis_mpiexec_starts_a_rank_for_each_gpu(apptainer, tmp_path):
    env = apptainer | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mpiexec").symlink_to(require("mpiexec.openmpi"))
    env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    options = ["--launch=gpu", "--gpus-per-node=2"]
    done = run_under_pbs(tmp_path, hello_image("sif"), options, SAVE, env, hosts=["localhost"])
    assert done.returncode == 0, done.stderr
    assert seen_by(tmp_path, 2, "RANK", "LOCAL_RANK", "WORLD_SIZE") == [("0", "0", "2"), ("1", "1", "2")]


@pytest.mark.slow
def test_podman_hpc_imports_the_image_once_and_runs_it(tmp_path):
    wrapper = """#!/bin/bash
        case $1 in
        migrate) [[ -e full ]] || echo "$2 true" >>migrated ;;
        images) cat migrated ;;
        *) XDG_CONFIG_HOME=/tmp/podman-hpc exec podman "$@" ;;
        esac"""
    env = programs(tmp_path / "bin", **{"podman-hpc": wrapper}) | {"KEPT": "yes", "CUDNN_HOME": "/host"}
    command = ["bash", "-c", 'echo "$(command -v python) $KEPT ${CUDNN_HOME:-none}$XDG_CONFIG_HOME" >>ran']
    with engines.podman() as podman:
        for status in (1, 0, 0):
            write(tmp_path / "full") if status else (tmp_path / "full").unlink(missing_ok=True)
            done = run_under_pbs(
                tmp_path, hello_image("oci"), ["--runtime=podman-hpc"], command, env | podman, ["a"]
            )
            assert done.returncode == status, done.stderr
    assert (tmp_path / "ran").read_text() == "/opt/venv/bin/python yes none\n" * 2
    assert len((tmp_path / "migrated").read_text().splitlines()) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", ["/opt/apptainer-1.3/bin/apptainer", "/opt/singularityce/bin/singularity"]
)
def test_an_old_runtime_starts_a_job(apptainer, tmp_path, program):
    env = apptainer | {name.replace("APPTAINER", "SINGULARITY"): value for name, value in apptainer.items()}
    env["PATH"] = f"{Path(require(program)).parent}:/usr/bin:/bin"
    done = run_under_pbs(tmp_path, hello_image("sif"), [], SAVE, env, hosts=["only"])
    assert done.returncode == 0, done.stderr
    assert seen_by(tmp_path, 1, "VIRTUAL_ENV") == [("/opt/venv",)]
