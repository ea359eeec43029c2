"""What would let this host start a container, when no runner can."""

import contextlib
import errno
import os
from collections.abc import Mapping
from pathlib import Path

from envkit.sandbox.engines import failure_reason
from envkit.support.errors import BuildError, EnvkitError
from envkit.support.process import PROCESS_LIMIT_REMEDY

_AT_A_LIMIT = "system-error"
_APPARMOR = (
    "AppArmor keeps user namespaces from programs that have no profile, Ubuntu's own bubblewrap included. "
    "An administrator can allow that one: `apt install bubblewrap apparmor-profiles`, then "
    "`cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/`, then "
    "`apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict`."
)
_TURNED_OFF = "This host has turned {} off. An administrator can allow them: `sysctl -w {}`."
_BY_SETTING = {
    ("user/max_user_namespaces", "0"): _TURNED_OFF.format(
        "user namespaces", "user.max_user_namespaces=15000"
    ),
    ("kernel/unprivileged_userns_clone", "0"): _TURNED_OFF.format(
        "user namespaces", "kernel.unprivileged_userns_clone=1"
    ),
    ("user/max_mnt_namespaces", "0"): _TURNED_OFF.format("mount namespaces", "user.max_mnt_namespaces=15000"),
    ("user/max_pid_namespaces", "0"): _TURNED_OFF.format("PID namespaces", "user.max_pid_namespaces=15000"),
    ("kernel/apparmor_restrict_unprivileged_userns", "1"): _APPARMOR,
}
_FILTERED = (
    "A seccomp filter on this process forbids namespaces, as a container's or a service's usually does. "
    "Run envkit outside it, or start the container with `--privileged`."
)
_UNKNOWN = "Ask an administrator to allow user namespaces."
_FOR_A_COMPILE = (
    "Without that, use Podman or Docker, or compile on another host and name its wheels in `wheel-caches`."
)
_FOR_A_RUN = "Without that, put a setuid Apptainer on PATH (try `module load apptainer`), or use Docker."


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text().strip()
    return ""


def host_cure(proc: Path = Path("/proc")) -> str:
    for (setting, value), cure in _BY_SETTING.items():
        if _read(proc / "sys" / setting) == value:
            return cure
    return _FILTERED if "\nSeccomp:\t2" in _read(proc / "self/status") else _UNKNOWN


def start_failure(output: bytes, status: int) -> BuildError:
    """From what a runner's own program said. Those give no other sign of the limit on processes."""
    reason = failure_reason(output) or f"exit status {status}"
    return BuildError(
        reason, cause=_AT_A_LIMIT if os.strerror(errno.EAGAIN).lower() in reason.lower() else ""
    )


def no_runner_error(asked: str | None, errors: Mapping[str, EnvkitError], isolated: bool) -> BuildError:
    """`errors` says why each runner that was tried did not start."""
    who = f"The runner {asked} cannot" if asked else "No runner can"
    lines = [
        f"{who} start a container here.",
        *(f"{name}: {error.message}" for name, error in errors.items()),
    ]
    message = "\n  ".join(lines)
    if any(error.cause == _AT_A_LIMIT for error in errors.values()):
        return BuildError(message, remedy=PROCESS_LIMIT_REMEDY, cause=_AT_A_LIMIT)
    if asked:
        remedy = "Choose another with --runner or ENVKIT_RUNNER, or leave the choice to envkit."
    else:
        remedy = f"{host_cure()} {_FOR_A_COMPILE if isolated else _FOR_A_RUN}"
    return BuildError(message, remedy=remedy, cause="fakeroot-or-userns-unavailable")
