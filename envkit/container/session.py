"""Running a command in an image, with as much of the host in sight as Apptainer would give it."""

import os
from collections.abc import Sequence
from pathlib import Path

from envkit.container import host
from envkit.container.description import describe
from envkit.container.faults import warn_of_faults
from envkit.container.options import RunOptions
from envkit.container.prepare import Prepared, prepared
from envkit.images.interface import AnyImage
from envkit.in_image.common import layout
from envkit.in_image.common.driver import find_driver
from envkit.sandbox.devices import load_kernel_module
from envkit.sandbox.runner import Bind, Sandbox
from envkit.sandbox.skeleton import parents_first, resolve
from envkit.store.cache import Cache
from envkit.support.errors import InputError

# The user's own start-up file would activate the host's Python and modules. The prompt is set
# by `env`, since Apptainer replaces one that it is handed.
SHELL = ("env", "PROMPT_COMMAND=", r"PS1=envkit \w \$ ", "bash", "--norc")


def require_command(command: Sequence[str]) -> Sequence[str]:
    if not command:
        raise InputError(
            "There is no command to run, and the image has none of its own.",
            remedy="Write one after `--`, or set `command` in the definition.",
        )
    return command


def run_command(image: AnyImage, command: Sequence[str], options: RunOptions) -> int:
    """With no command, it runs the image's own."""
    command = require_command(command or image.info.command)
    with prepared(image, options) as ready:
        if not ready.emulator:
            warn_of_faults(image.info)
        return run_prepared(ready, command, image.cache, options)


def run_prepared(image: Prepared, command: Sequence[str], cache: Cache, options: RunOptions) -> int:
    """Returns the command's exit status. It has this process's standard streams."""
    container = describe(image.info, options, cache.config)
    root, runner, emulator, cwd = image.root, image.runner, image.emulator, container.workdir
    env = {**host.variables(os.environ), **container.image_env, "PWD": cwd, **container.env}
    binds = list(host.usual_binds(os.environ))
    with cache.scratch("host") as scratch:
        if not env.get("HOME"):
            binds.append(home := host.home_bind(scratch))
            env["HOME"] = home.inside
        if runner.name != "apptainer":
            binds += host.identity_binds(root, env["HOME"], scratch)
        if emulator:
            binds.append(emulator)
        elif driver := find_driver():
            load_kernel_module()
            binds += host.driver_binds(driver, scratch)
            if layout.DRIVER_LIBRARIES not in (path := env.get("LD_LIBRARY_PATH", "")).split(":"):
                env["LD_LIBRARY_PATH"] = f"{path}:{layout.DRIVER_LIBRARIES}".lstrip(":")
        binds += container.binds
        if options.pwd and not _is_folder(cwd, root, binds):
            raise InputError(
                f"--pwd: there is no folder {cwd} in the container.", remedy="Add it with --bind."
            )
        sandbox = Sandbox(root, tuple(command), env, tuple(binds), cwd, False, not emulator)
        return runner.run(sandbox)


def _is_folder(inside: str, root: Path, binds: Sequence[Bind]) -> bool:
    path = Path(inside)
    for bind in reversed(parents_first([*binds, *(Bind(Path(it), it) for it in ("/dev", "/proc", "/sys"))])):
        if path.is_relative_to(bind.inside):
            return (bind.host / path.relative_to(bind.inside)).is_dir()
    if root.is_file() or any(Path(bind.inside).is_relative_to(path) for bind in binds):
        return True  # Only Apptainer sees into a SIF, and it says so itself.
    return (root / resolve(root, inside).relative_to("/")).is_dir()
