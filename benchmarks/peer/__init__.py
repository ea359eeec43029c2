"""The peer: a multi-stage Dockerfile with the lock's pins, then `apptainer build` from its image."""

import json
import re
import shutil
import ssl
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path

from uv import find_uv_bin

from benchmarks.meter import Usage, metering, run
from benchmarks.ours import CPU, SOURCE
from envkit.in_image.root.archives import unpack_source
from envkit.model.lock import Lock, Package, Use

_DEBIAN = "ca-certificates,gcc,libc6-dev,ibverbs-providers,ibverbs-utils,libnuma1,librdmacm1,procps"
_SLIM = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
_HEADERS = ("nvidia-cublas", "nvidia-cusolver", "nvidia-cusparse")
"""torch's headers include theirs."""
_AFTER_TARGETS = "    # HACK: The compiler flag"
"""The line of the source's setup.py that follows its list of nine GPU targets."""
_ONE_TARGET = '    cc_flag = ["-gencode", "arch=compute_90,code=sm_90"]\n'


def _pins(packages: Iterable[Package]) -> str:
    return "".join(f"{it.name}=={it.version} --hash=sha256:{it.sha256}\n" for it in packages)


def make_python(lock: Lock, prefix: Path, *options: str) -> Path:
    conda = ["--yes", "--override-channels", "--channel=conda-forge", f"python={lock.stack.python}"]
    run("micromamba", "create", "--prefix", prefix, *options, *conda)
    return prefix / "bin/python"


def uv_relock(folder: Path, lock: Lock, definition: Path, python: Path) -> float:
    """The seconds of `uv lock` for both CPUs. It is told the source's needs, as envkit is."""
    (source,) = lock.sources
    settings = tomllib.loads(definition.read_text())
    requirements, cutoff = settings["dependencies"], settings["exclude-newer"]
    minor = lock.stack.python.rpartition(".")[0]
    machines = [f"sys_platform == 'linux' and platform_machine == '{cpu}'" for cpu in lock.stack.platforms]
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "peer"\nversion = "0"\nrequires-python = "=={minor}.*"\n'
        f"dependencies = {json.dumps(requirements)}\n"
        f'[tool.uv]\nexclude-newer = "{cutoff}"\nenvironments = {json.dumps(machines)}\n'
        f'[[tool.uv.dependency-metadata]]\nname = "{source.name}"\nversion = "{source.version}"\n'
        f"requires-dist = {json.dumps(source.requires_dist)}\n"
    )
    options = ["--system-certs", "--cache-dir", folder / "cache", "--python", python]
    return run(find_uv_bin(), "lock", "--project", folder, *options).seconds


class Peer:
    def __init__(self, folder: Path, docker: str, env: Mapping[str, str]) -> None:
        """`env` points the client `docker` at a private daemon, and Apptainer at a private cache."""
        self._folder, self._docker, self._context = folder, docker, folder / "context"
        self._env = {**env, "DOCKER_BUILDKIT": "1", "APPTAINER_TMPDIR": str(folder)}
        self._context.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("Dockerfile"), self._context)

    def make_base_images(self, lock: Lock) -> None:
        """A user pulls these, so they are not timed. They are made here so that no registry is needed."""
        root, python = self._folder / "root", self._folder / "python"
        image = lock.select(Use.image(CPU), "wheel")
        make_python(lock, python, "--relocate-prefix=/opt/python")
        for name, packages in (("peer-runtime", _DEBIAN), ("peer-devel", f"{_DEBIAN},g++")):
            run("mmdebstrap", "--variant=apt", f"--include={packages}", *_SLIM, lock.stack.debian, root)
            shutil.copytree(python, root / "opt/python", symlinks=True)
            shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/certs/ca-certificates.crt")
            if name == "peer-devel":
                shutil.copy(find_uv_bin(), root / "usr/local/bin")
                tools = {*lock.select(Use.build(CPU, SOURCE), "wheel")} - {*image}
                self._install(tools, python, root / "opt/build-tools")
                toolkit = {*lock.select(Use.nvcc(CPU)), *lock.select(Use.cuda(CPU))}
                self._install(
                    toolkit | {it for it in image if it.name in _HEADERS}, python, root / "opt/cuda"
                )
                (root / "opt/cuda/nvidia/cu13").rename(cuda := root / "usr/local/cuda")
                (cuda / "lib/libcudart.so").symlink_to("libcudart.so.13")
                (cuda / "lib64").symlink_to("lib")
            script = 'tar -C "$1" -c . | "$2" import - "$3"'
            run("bash", "-o", "pipefail", "-c", script, "-", root, self._docker, name, env=self._env)
            shutil.rmtree(root)

    def _install(self, packages: Iterable[Package], python: Path, target: Path) -> None:
        (pins := self._folder / "pins.txt").write_text(_pins(packages))
        options = ["--no-cache", "--no-deps", "--system-certs", "--python", python / "bin/python"]
        run(find_uv_bin(), "pip", "install", *options, "--target", target, "-r", pins)

    def add_source(self, archive: Path) -> None:
        """Its setup.py ignores TORCH_CUDA_ARCH_LIST, so it is patched to build for one GPU."""
        unpack_source(archive, self._context / "source")
        setup = self._context / "source/setup.py"
        before, line, after = setup.read_text().partition(_AFTER_TARGETS)
        assert line, "setup.py has changed"
        setup.write_text(before + _ONE_TARGET + line + after)

    def pin(self, lock: Lock) -> None:
        """Writes the requirement files, and downloads what they name."""
        image = lock.select(Use.image(CPU), "wheel")
        build = [*lock.select(Use.build(CPU, SOURCE)), *lock.select(Use.build_tools(CPU, SOURCE))]
        texts = {
            "torch.txt": _pins(it for it in image if it in build),
            "rest.txt": _pins(it for it in image if it not in build),
        }
        for name, text in texts.items():
            (self._context / name).write_text(text)
        self._docker_build("downloads")

    def _docker_build(self, target: str) -> tuple[float, float]:
        """The seconds of the whole, and of the compile in it."""
        options = ["--progress=plain", "--network=host", "--target", target, "--tag", f"peer:{target}"]
        ran = run(self._docker, "build", *options, self._context, env=self._env)
        step = re.search(r"^(#\d+) \[compile .*\] RUN ", ran.errors, re.MULTILINE)
        times = re.findall(rf"^{step[1]} DONE ([\d.]+)s", ran.errors, re.MULTILINE) if step else []
        return ran.seconds, float(times[-1]) if times else 0

    def build(self, sif: Path, target: str = "image", mksquashfs: str = "") -> Usage:
        options = ["--mksquashfs-args", mksquashfs] if mksquashfs else []
        with metering(self._folder) as usage:
            whole, compiling = self._docker_build(target)
            packed = run(
                "apptainer", "build", "-F", *options, sif, f"docker-daemon:peer:{target}", env=self._env
            )
        usage.phases = {"compile": compiling, "assembly": whole - compiling, "packing": packed.seconds}
        usage.size = sif.stat().st_size
        return usage
