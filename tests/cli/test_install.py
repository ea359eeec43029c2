"""The install page and the tutorial, on a bare Debian as an ordinary user. Also with an old Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from envkit import __version__
from envkit.model.platforms import host_cpu
from envkit.net import trust
from tests.helpers import require
from tests.helpers.engines import short_folder
from tests.helpers.manual import ROOT, examples, follow
from tests.helpers.registry import log_in, running_registry
from tests.helpers.slurm import slurm

pytestmark = pytest.mark.slow

URL = "git+https://example.org/envkit.git"
USER = {} if os.geteuid() else {"user": 65534, "group": 65534, "extra_groups": []}


@pytest.fixture(scope="module")
def published():
    """A git repository of the working tree, and a wheel of it."""
    with short_folder("published") as folder:
        folder.chmod(0o755)
        files = (
            "git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T -"
        )
        commit = "git init -q && git add -A && git -c user.name=a -c user.email=a@example.org commit -qm a"
        script = f"mkdir $0/envkit && {files} | tar -xC $0/envkit && cd $0/envkit && {commit}"
        subprocess.run(["sh", "-c", script, folder], cwd=ROOT, check=True)
        wheel = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
        subprocess.run(wheel, cwd=folder / "envkit", check=True)
        yield folder


@pytest.fixture(scope="module")
def debian():
    """Debian's essential packages, with git, Python, Slurm's commands and the uv program."""
    with short_folder("debian") as folder:
        folder.chmod(0o755)
        packages = "git,python3-venv,slurm-client"
        make = f"{require('mmdebstrap')} --quiet --variant=essential --include={packages} bookworm -"
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"{make} | tar -x --exclude='./dev/*'"], cwd=folder, check=True
        )
        shutil.copy(uv.find_uv_bin(), folder / "usr/local/bin")
        (folder / "etc/certificates").write_bytes(trust.joined())
        (folder / "etc/gitconfig").write_text("[safe]\ndirectory = *\n")
        shutil.copy("/etc/hosts", folder / "etc")
        yield folder


@pytest.fixture
def login(debian, published):
    """A new user's home, and a function that runs a line of shell there.

    The home has the same path outside, as it would on a cluster's nodes. So has each folder in `shared`.
    """
    with short_folder("home") as home:
        env = {"HOME": str(home), "PATH": f"{home}/.local/bin:/usr/local/bin:/usr/bin", "LANG": "C.UTF-8"}
        env |= dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), "/etc/certificates")
        env |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        if index := os.environ.get("PIP_INDEX_URL"):
            env |= dict.fromkeys(("PIP_INDEX_URL", "UV_DEFAULT_INDEX"), index)
        enter = [require("bwrap"), "--ro-bind", debian, "/", "--ro-bind", published, "/srv", "--dev", "/dev"]
        enter += ["--bind", "/proc", "/proc", "--tmpfs", "/tmp", "--bind", home, home, "--chdir", home]

        def run(line, shared=(), **variables):
            if USER:
                os.chown(home, USER["user"], USER["group"])
            binds = [word for folder in shared for word in ("--ro-bind", folder, folder)]
            argv = [*enter, *binds, "sh", "-c", line]
            return subprocess.run(argv, env=env | variables, capture_output=True, text=True, **USER)

        yield home, run


@pytest.mark.parametrize("source", ["git+file:///srv/envkit", "/srv/envkit-*.whl"])
def test_uv_and_pip_install_it_with_its_stacks_and_templates(login, source):
    home, run = login
    assert run("id -u").stdout != "0\n"
    assert f"envkit {__version__}" in follow(examples("docs/start/install.md"), home, run, {URL: source})
    for program in ("envkit", "envkit/bin/envkit"):
        done = run(f"{program} job hello-cuda -- true")
        assert "#SBATCH" in done.stdout, done.stderr


def test_the_tutorial_runs_from_that_install(login):
    """The bare Debian is the login node. This machine, which has Apptainer, is the two compute nodes."""
    home, run = login
    follow(examples("docs/start/install.md")[:1], home, run, {URL: "git+file:///srv/envkit"})
    assert run("mkdir -m 777 lab").returncode == 0
    path = f"{run('printenv PATH').stdout.strip()}:{Path(require('apptainer')).parent}"
    with slurm() as cluster, running_registry() as registry:
        settings = Path(cluster["SLURM_CONF"]).parent
        settings.chmod(0o755)
        variables = cluster | log_in(home / ".docker", registry.host) | {"PATH": path}
        here = {"registry.example.org": registry.host, "x86_64.sif": f"{host_cpu()}.sif"}
        said = follow(
            examples("docs/start/tutorial.md"),
            home / "lab",
            lambda line: run(f"cd lab && {line}", [settings], **variables),
            here,
        )
    promised = ("torch → sympy → mpmath", "zlib.h: No such file or directory", "rank 1 counts", "Reproduced.")
    assert [text for text in promised if text not in said] == []


@pytest.fixture(scope="module", params=["3.6", "3.9"])
def old_python(request, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("python") / "prefix"
    create = [require("micromamba"), "create", "-yq", "-p", prefix, "-c", "conda-forge"]
    subprocess.run([*create, f"python={request.param}", "pip"], check=True)
    yield prefix / "bin/python3"
    shutil.rmtree(prefix)


def test_an_old_python_is_told_what_to_do(old_python, published):
    clone = published / "envkit"
    for words in ([old_python, "-m", "pip", "install", f"git+file://{clone}"], [clone / "scripts/setup"]):
        env = os.environ | {"PYTHON": str(old_python)}
        done = subprocess.run(words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode and "envkit needs Python 3.11 or newer" in done.stdout, done.stdout
        assert f"uv tool install {URL}" in done.stdout


def test_uv_passes_over_an_old_python(old_python, published, tmp_path):
    path = f"{old_python.parent}:{Path(sys.executable).resolve().parent}:{os.environ['PATH']}"
    env = {"PATH": path, "UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path)}
    install = [uv.find_uv_bin(), "tool", "install", f"git+file://{published}/envkit"]
    subprocess.run(install, env=os.environ | env, cwd=tmp_path, check=True)
    assert __version__ in subprocess.check_output([tmp_path / "envkit", "--version"], text=True)
