"""A module for Lmod and for Environment Modules, after which `python` and `torchrun` are the image's.

    OUT/NAME/ID.lua, OUT/NAME/ID     the module file, in Lua and in Tcl
    OUT/NAME/.version                makes the last export the default
    OUT/NAME/.images/ID/             the SIF, `bin/` with a launcher for each of its programs, and `start/`

The module has its own image, so colleagues can load it, and a relock does not change it under a job.
"""

import posixpath
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from envkit.container import scripts
from envkit.container.description import describe
from envkit.container.folders import paths_in
from envkit.container.options import RunOptions
from envkit.export.request import ENVKIT_COMMAND, Export
from envkit.formats.image_files import squashfs_start
from envkit.formats.nodes import File, Link, walk
from envkit.formats.squashfs.read import reading
from envkit.in_image.common import layout
from envkit.model.config import Config
from envkit.model.image_info import ImageInfo
from envkit.plan.image import image_info
from envkit.store.job_files import write_files
from envkit.support.errors import InputError
from envkit.support.files import replacing, write_text

_PROGRAM_FOLDERS = ("/usr/local/bin", f"{layout.VENV}/bin")
"""Of two programs with one name, the later folder's is taken, as on the image's PATH."""
_WRITTEN_BY = "Written by `envkit export --format module`."
_LAUNCHER = """\
#!/bin/sh
# {written_by}
set -- {program} "$@"
[ -x {python} ] && exec {envkit} run {image} -- "$@"
# This user cannot read the envkit that wrote the module.
command -v envkit >/dev/null && exec envkit run {image} -- "$@"
exec bash {start} "$@"
"""


def write_module(job: Export) -> list[Path]:
    name, version = job.plain_name, image_info(job.locked.lock, job.cpu).id
    folder = job.out.resolve() / name
    if ":" in str(folder) or not str(folder).isprintable():
        raise InputError(
            f"PATH cannot hold {str(folder)!r}, which has a colon or a control character.",
            remedy="Choose another --out.",
        )
    image = job.image.write_sif(folder / ".images" / version)
    launchers = image.parent / "bin"
    _write_launchers(image, launchers, _write_start(image, job.image.info))
    stack = job.locked.lock.stack
    facts = f"Python {stack.python} and CUDA {stack.cuda} on {job.cpu}, for {', '.join(stack.gpus)}"
    summary = "".join(it if it.isprintable() else " " for it in stack.description or facts)
    help_text = f"{summary}\nPuts `python` and the other programs of an image on PATH: {facts}."
    texts = {
        f"{version}.lua": [
            f"-- {_WRITTEN_BY}",
            f"whatis({_lua(summary)})",
            f"help({_lua(help_text)})",
            f'prepend_path("PATH", {_lua(str(launchers))})',
            f'setenv("ENVKIT_MODULE_IMAGE", {_lua(str(image))})',
        ],
        version: [
            "#%Module1.0",
            f"# {_WRITTEN_BY}",
            f"module-whatis {_tcl(summary)}",
            f"proc ModulesHelp {{}} {{ puts stderr {_tcl(help_text)} }}",
            f"conflict {name}",
            f"prepend-path PATH {_tcl(str(launchers))}",
            f"setenv ENVKIT_MODULE_IMAGE {_tcl(str(image))}",
        ],
    }
    for filename, lines in texts.items():
        write_text(folder / filename, "\n".join(lines) + "\n")
    _make_default(folder, version)
    return [folder / f"{version}.lua", folder / version, image]


def _make_default(folder: Path, version: str) -> None:
    """Lmod fails on a `.version` file whose path has a space or the like, so links stand in for it there.

    Lmod follows `default`. Environment Modules takes the last name, and `latest` comes after any id.
    """
    if shlex.quote(str(folder)) == str(folder):
        write_text(folder / ".version", f"#%Module1.0\nset ModulesVersion {_tcl(version)}\n")
        return
    (folder / ".version").unlink(missing_ok=True)
    for name, target in {"default": f"{version}.lua", "latest": version}.items():
        with replacing(folder / name) as staged:
            staged.symlink_to(target)


def _programs(image: Path) -> dict[str, str]:
    """Each program's path in the image, by its name."""
    with reading(image, squashfs_start(image)) as files:
        nodes = {f"/{path}": node for path, node in walk(files.outline())}
    runnable = [
        path
        for path, node in nodes.items()
        if isinstance(node, Link) or (isinstance(node, File) and node.mode & 0o111)
    ]
    found = {
        posixpath.basename(path): path
        for folder in _PROGRAM_FOLDERS
        for path in runnable
        if posixpath.dirname(path) == folder
    }
    # The launchers may need the host's own copies of these.
    return {name: path for name, path in found.items() if name not in ("envkit", "apptainer", "singularity")}


def _write_start(image: Path, info: ImageInfo) -> Path:
    """A script for those who have no envkit. It holds nothing of this user's config or working folder."""
    container = replace(describe(info, paths_in(image), RunOptions(), Config()), binds=())
    folder = image.parent / "start"
    values = scripts.script_values(container, "apptainer", folder / "code", folder / "task.json")
    files = {f"code/{name}": text for name, text in scripts.task_code().items()}
    files["task.json"] = scripts.task_json(scripts.start_settings(container))
    files["start.sh"] = scripts.render("alone.sh.j2", values | {"image": image})
    with replacing(folder) as staged:
        write_files(files, staged)
    return folder / "start.sh"


def _write_launchers(image: Path, folder: Path, start: Path) -> None:
    with replacing(folder) as staged:
        staged.mkdir()
        for name, path in _programs(image).items():
            words = {"image": image, "program": path, "python": sys.executable, "start": start}
            quoted = {key: shlex.quote(str(word)) for key, word in words.items()}
            (staged / name).write_text(
                _LAUNCHER.format(written_by=_WRITTEN_BY, envkit=ENVKIT_COMMAND, **quoted)
            )
            (staged / name).chmod(0o755)


def _lua(text: str) -> str:
    return '"' + re.sub(r'["\\\n]', lambda found: f"\\{ord(found[0]):03d}", text) + '"'


def _tcl(text: str) -> str:
    return '"' + re.sub(r'["\\$\[\]{}]', r"\\\g<0>", text).replace("\n", r"\n") + '"'
