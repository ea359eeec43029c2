"""Runs a package's build with no network: in the engine's own container, or in bubblewrap."""

import ctypes
import errno
import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path

from ..common import layout
from ..common.resources import jobs_for
from .plans import COMPILING, HOST, SourcePlan, StepError, setting
from .roots import tool

# The kernel's name of the CPU, and its number for socket().
_SOCKET_CALL = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_IO_URING_SETUP, _X32_CALLS = 425, 0x40000000


def forbid_network() -> None:
    """From here on, this process and its children can make only Unix sockets.

    Docker 20.10 and Podman 4.3 lack `RUN --network=none`. A seccomp filter needs no privilege.
    """
    cpu, socket_call = _SOCKET_CALL[HOST]
    load, equals, at_least, answer = 0x20, 0x15, 0x35, 0x06
    # Each is an operation, how many to skip if true and if false, and an operand.
    program = [
        (load, 0, 0, 4),
        (equals, 0, 7, cpu),
        (load, 0, 0, 0),
        (at_least, 5, 0, _X32_CALLS),
        (equals, 4, 0, _IO_URING_SETUP),
        (equals, 0, 2, socket_call),
        (load, 0, 0, 16),
        (equals, 0, 1, socket.AF_UNIX),
        (answer, 0, 0, 0x7FFF0000),
        (answer, 0, 0, 0x00050000 | errno.ENETUNREACH),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None, use_errno=True).prctl, ctypes.c_ulong
    no_new_privileges, set_seccomp = 38, 22
    if prctl(no_new_privileges, word(1), word(0), word(0), word(0)) or prctl(set_seccomp, word(2), header):
        raise StepError(f"Cannot cut off the network for the compile: {os.strerror(ctypes.get_errno())}.")


def _jobs(plan: SourcePlan) -> int:
    asked = setting("JOBS", jobs_for(plan["job"]["memory_per_job"]))
    if not asked.isdecimal() or not int(asked):
        raise StepError(f"The number of jobs must be a whole number above zero, not '{asked}'.")
    return int(asked)


def _run(plan: SourcePlan, sandbox: list[str], jobs: int, build: Path, out: Path) -> None:
    print(COMPILING, plan["name"], flush=True)
    command = [*sandbox, *plan["command"]]
    if subprocess.call(command, env={"ENVKIT_JOBS": str(jobs)}, cwd=build, stdin=subprocess.DEVNULL):
        raise StepError("The compile failed. `envkit explain` can name the cause from this log.")
    for result in build.glob(f"dist/{plan['output']}"):
        if result.resolve().is_relative_to(build.resolve()):
            shutil.copyfile(result, out / result.name)


def compile_here(plan: SourcePlan, out: Path) -> None:
    """`/` is the toolchain. Stages that run side by side share the job slots through a cache mount."""
    jobs = _jobs(plan)
    for slot in os.listdir(layout.SLOTS):
        if int(slot) >= jobs:
            Path(layout.SLOTS, slot).unlink(missing_ok=True)
    for number in range(jobs):
        Path(layout.SLOTS, str(number)).touch()
    forbid_network()
    _run(plan, [], jobs, Path(layout.BUILD), out)
    shutil.rmtree(layout.BUILD)


def compile_in(root: Path, plan: SourcePlan, build: Path, out: Path) -> None:
    """For engines whose own container holds secrets or the host's /tmp, or cannot take a new root."""
    words = ["--unshare-all", "--hostname", "envkit", "--die-with-parent", "--cap-drop", "ALL"]
    words += ["--bind", str(root), "/", "--bind", str(build), layout.BUILD, "--chdir", layout.BUILD]
    words += ["--proc", "/proc", "--dev", "/dev"]
    _run(plan, [*tool("/usr/bin/bwrap"), *words, "--"], _jobs(plan), build, out)
