"""Running a command in an image on this machine."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from envkit.container import host
from envkit.container.description import PATH_VARIABLES, Container, describe
from envkit.container.faults import warn_of_faults
from envkit.container.folders import past_links, paths_in
from envkit.container.options import RunOptions, require_passed
from envkit.container.prepare import Prepared, prepared
from envkit.container.slurm_relay import slurm_commands
from envkit.images.interface import AnyImage
from envkit.in_image.common.driver import find_driver
from envkit.in_image.running.variables import command_variables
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


def run_command(
    image: AnyImage, command: Sequence[str], options: RunOptions, entry_script: Callable[[], Path]
) -> int:
    """With no command, it runs the image's own."""
    command = require_command(command or image.info.own_command)
    with prepared(image, options) as ready:
        if not ready.emulator:
            warn_of_faults(image.info)
        return run_prepared(ready, command, image.cache, options, entry_script)


def run_prepared(
    image: Prepared,
    command: Sequence[str],
    cache: Cache,
    options: RunOptions,
    entry_script: Callable[[], Path] | None = None,
) -> int:
    """Returns the command's exit status. It has this process's standard streams.

    With `entry_script`, which writes the script that starts this image on a node, it has Slurm's commands.
    """
    root, runner, emulator = image.root, image.runner, image.emulator
    container = describe(image.info, paths_in(root), options, cache.config, here=True)
    cwd, env = container.workdir, _variables(container)
    binds, own = _host_binds(container, container.binds_for(runner.name))
    with cache.small_scratch("host") as scratch, contextlib.ExitStack() as relay:
        if not env.get("HOME"):
            home = host.home_bind(scratch)
            binds.append(past_links(home, binds))
            env["HOME"] = home.inside
        if runner.name != "apptainer":
            binds += host.identity_binds(root, env["HOME"], scratch)
        if emulator:
            binds.append(emulator)
        elif driver := find_driver():
            load_kernel_module()
            binds += host.driver_binds(driver, scratch)
        if entry_script:
            binds += relay.enter_context(slurm_commands(container, env, scratch, entry_script))
        binds += own
        if options.pwd and not _is_folder(cwd, root, binds):
            raise InputError(
                f"--pwd: there is no folder {cwd} in the container.", remedy="Add it with --bind."
            )
        sandbox = Sandbox(root, tuple(command), env, tuple(binds), cwd, False, not emulator)
        return runner.run(sandbox)


def _variables(container: Container) -> dict[str, str]:
    require_passed(container.passed)
    hidden = re.compile(container.hidden)
    # An exported shell function has a name that is no identifier.
    shown = {name: value for name, value in os.environ.items() if name.isidentifier()}
    shown = {name: value for name, value in shown.items() if not hidden.fullmatch(name)}
    chosen = {**container.env, **{name: os.environ[name] for name in container.passed}}
    return command_variables(shown | {"PWD": container.workdir}, container.image_env, chosen)


def _host_binds(container: Container, own: Sequence[Bind]) -> tuple[list[Bind], list[Bind]]:
    """The host's data folders and certificates, and the binds that were asked for."""
    named = (os.environ.get(name, "") for name in PATH_VARIABLES)
    shown = list(container.host_folders.binds(named, [bind.inside for bind in own]))
    return shown, [past_links(bind, shown) for bind in own]


def _is_folder(inside: str, root: Path, binds: Sequence[Bind]) -> bool:
    path = Path(inside)
    for bind in reversed(parents_first([*binds, *(Bind(Path(it), it) for it in ("/dev", "/proc", "/sys"))])):
        if path.is_relative_to(bind.inside):
            return (bind.host / path.relative_to(bind.inside)).is_dir()
    if root.is_file() or any(Path(bind.inside).is_relative_to(path) for bind in binds):
        return True  # Only Apptainer sees into a SIF, and it says so itself.
    return (root / resolve(root, inside).relative_to("/")).is_dir()
