"""Builds the make, autotools or CMake project in `/build/source`, and packs what it installs into a tar."""

import json
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from ..common import layout
from .build_wheel import Job, build_environment

PREFIX = "/usr/local"
_STAGE = Path(layout.BUILD, "stage")
_CMAKE_FOLDER = Path(layout.BUILD, "cmake")


class ProgramJob(Job):
    build: str
    options: list[str]
    install: dict[str, str]
    """Patterns of built files, to their folders under the prefix. They replace the install step."""


class _Failed(Exception):
    pass


def _require(project: Path, *names: str) -> None:
    if not any((project / name).exists() for name in names):
        raise _Failed(f"the source has no {' or '.join(names)}. Check `build` and `subdirectory`.")


def _commands(job: ProgramJob, project: Path, jobs: str) -> tuple[list[list[str]], list[str]]:
    """The commands that build, and the one that installs. The user's options come last, so they win."""
    options = job["options"]
    if job["build"] == "cmake":
        _require(project, "CMakeLists.txt")
        folder = str(_CMAKE_FOLDER)
        settings = ["BUILD_TYPE=Release", f"INSTALL_PREFIX={PREFIX}", "INSTALL_LIBDIR=lib"]
        configure = ["cmake", "-S", ".", "-B", folder, *(f"-DCMAKE_{text}" for text in settings), *options]
        return [configure, ["cmake", "--build", folder]], ["cmake", "--install", folder]
    if job["build"] == "make":
        make = ["make", f"PREFIX={PREFIX}", f"prefix={PREFIX}", *options]
        return [[*make, f"-j{jobs}"]], [*make, f"DESTDIR={_STAGE}", "install"]
    _require(project, "configure", "configure.ac", "configure.in")
    generate = []
    if not (project / "configure").exists():
        has_script = (project / "autogen.sh").exists()
        generate = [["bash", "./autogen.sh"] if has_script else ["autoreconf", "--force", "--install"]]
    configure = ["bash", "./configure", f"--prefix={PREFIX}", *options]
    return [*generate, configure, ["make", f"-j{jobs}"]], ["make", f"DESTDIR={_STAGE}", "install"]


def _copy_built_files(patterns: dict[str, str], built: Path) -> None:
    for pattern, folder in patterns.items():
        if not (matches := sorted(built.glob(pattern))):
            raise _Failed(f"no built file matches '{pattern}' of `install`.")
        target = _STAGE / PREFIX.lstrip("/") / folder
        target.mkdir(parents=True, exist_ok=True)
        for path in matches:
            if path.is_dir() and not path.is_symlink():
                shutil.copytree(path, target / path.name, symlinks=True, dirs_exist_ok=True)
            else:
                (target / path.name).unlink(missing_ok=True)
                shutil.copy(path, target / path.name, follow_symlinks=False)


def _without_owner_and_time(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def _build(job: ProgramJob) -> int:
    build = Path(layout.BUILD)
    env, jobs = build_environment(job)
    _STAGE.mkdir(exist_ok=True)
    project = build / "source" / job["subdirectory"]
    if not project.is_dir():
        raise _Failed(f"the source has no folder {job['subdirectory']}. Check `subdirectory`.")

    def run(command: list[str], env: dict[str, str]) -> int:
        print("$", shlex.join(command), flush=True)
        try:
            return subprocess.call(command, cwd=project, env=env)
        except FileNotFoundError:
            raise _Failed(f"the sandbox has no {command[0]}.") from None

    building, installing = _commands(job, project, jobs)
    for command in building:
        if status := run(command, env):
            return status
    if job["install"]:
        _copy_built_files(job["install"], _CMAKE_FOLDER if job["build"] == "cmake" else project)
    elif status := run(installing, env | {"DESTDIR": str(_STAGE)}):
        return status
    if all(path.is_dir() for path in _STAGE.rglob("*")):
        raise _Failed("the install step put no file under DESTDIR. Name the built files in `install`.")
    with tarfile.open(build / "dist/program.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add(_STAGE, ".", filter=_without_owner_and_time)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(_build(json.loads(Path(layout.BUILD, "job.json").read_bytes())))
    except _Failed as error:
        sys.exit(f"error: {error}")
