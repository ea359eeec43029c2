"""The program of the `builtin` runner: `namespaces.py FD` enters the sandbox that the JSON in FD describes.

It makes the same namespaces and mounts as bubblewrap, with only the system calls of Linux 4.18.
It runs in a process of its own, on the standard library, and can import nothing once its root has changed.
"""

import contextlib
import ctypes
import errno
import fcntl
import json
import os
import re
import signal
import socket
import struct
import sys
import warnings  # noqa: F401 - os.execvpe imports it
from typing import NoReturn, TypedDict

NAMESPACES_REFUSED = "cannot make a namespace"

NEW_MOUNTS, NEW_HOSTNAME, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USERS, NEW_PIDS, NEW_NETWORK = 0x10000000, 0x20000000, 0x40000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_UNBINDABLE, MS_PRIVATE, MS_SLAVE = 1 << 12, 1 << 14, 1 << 17, 1 << 18, 1 << 19
MNT_DETACH = 2
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 1, 22, 24, 38
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


class Request(TypedDict):
    root: str
    mounts: list[tuple[str, str, bool]]
    """The real path on the host, the path inside, and whether it is writable. Parents come first."""
    command: list[str]
    env: dict[str, str]
    cwd: str
    isolated: bool
    keep_terminal: bool


def _call(function: str, *arguments: object, about: str = "") -> None:
    words = [ctypes.c_ulong(it) if isinstance(it, int) else it for it in arguments]
    if getattr(_libc, function)(*(os.fsencode(it) if isinstance(it, str) else it for it in words)):
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), about or function)


def _mount(source: str | None, target: str, flags: int, kind: str | None = None, options: str = "") -> None:
    _call("mount", source, target, kind, flags, options or None, about=f"cannot mount {target}")


def _prctl(option: int, value: int, pointer: object = 0) -> None:
    _call("prctl", option, value, pointer, 0, 0)


def _unshare(flags: int) -> None:
    _call("unshare", flags, about=NAMESPACES_REFUSED)


def _enter_user_namespace() -> None:
    uid, gid = os.geteuid(), os.getegid()
    _unshare(NEW_USERS | NEW_MOUNTS)
    for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
        try:
            with open(f"/proc/self/{name}", "wb", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"{NAMESPACES_REFUSED}: writing {name}") from None


def _enter_mount_namespace() -> None:
    """Root needs no user namespace, unless it is the root of a container."""
    if os.geteuid() == 0:
        with contextlib.suppress(PermissionError):
            return _unshare(NEW_MOUNTS)
    return _enter_user_namespace()


def _cut_off_network() -> None:
    try:
        _unshare(NEW_NETWORK)
    except OSError:
        # Many clusters allow user namespaces and set user.max_net_namespaces to 0.
        _forbid_sockets()
    else:
        with socket.socket() as control:
            fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _forbid_sockets() -> None:
    """A seccomp filter. It also refuses io_uring and the 32-bit calls, which could open a socket too."""
    cpu, socket_call = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    io_uring_setup, first_x32_call = 425, 0x40000000
    # Each is an operation, the instructions to skip if true and if false, and an operand.
    program = [
        (load, 0, 0, 4),  # the CPU
        (if_equal, 0, 5, cpu),
        (load, 0, 0, 0),  # the system call
        (if_at_least, 3, 0, first_x32_call),
        (if_equal, 2, 0, socket_call),
        (if_equal, 1, 0, io_uring_setup),
        (answer, 0, 0, 0x7FFF0000),  # allow
        (answer, 0, 0, 0x00050000 | errno.ENETUNREACH),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    _prctl(PR_SET_SECCOMP, 2, struct.pack("HP", len(program), ctypes.addressof(code)))


def _make_read_only(point: str) -> None:
    """The kernel refuses a remount that would drop one of the host's restrictions."""
    kept = os.statvfs(point).f_flag & (MS_NOSUID | MS_NODEV | MS_NOEXEC)
    _mount(None, point, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def _bind(host: str, inside: str, writable: bool) -> None:
    """The working folder is the host's root, so a relative path is the host's."""
    if not os.path.exists(inside):
        os.makedirs(inside if os.path.isdir(f".{host}") else os.path.dirname(inside), exist_ok=True)
        if not os.path.exists(inside):
            open(inside, "x").close()
    _mount(f".{host}", inside, MS_BIND | MS_REC)
    if not writable:
        _make_read_only(inside)


def _protect_inner_mounts(writable_at: dict[str, bool]) -> None:
    """A bind brings along the mounts under it, and each has a read-only flag of its own."""
    with open("proc/self/mountinfo", "rb") as table:
        escaped = {line.split(b" ")[4] for line in table}
    for text in escaped:
        bind = point = os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), text))
        while bind not in writable_at:
            bind = os.path.dirname(bind)
        if bind != point and not writable_at[bind]:
            try:
                _make_read_only(point)
            except OSError as error:
                # The command cannot reach such a mount either: it is covered, or not this user's to enter.
                if error.errno not in (errno.EACCES, errno.ENOENT, errno.EINVAL):
                    raise


def _mount_private_kernel_folders() -> None:
    _mount("proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, "proc")
    for path in filter(os.path.exists, ("/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus")):
        _mount(path, path, MS_BIND | MS_REC)
        _make_read_only(path)
    _mount("tmpfs", "/dev", MS_NOSUID, "tmpfs", "mode=755")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        _bind(f"/dev/{name}", f"/dev/{name}", writable=True)
    os.mkdir("/dev/shm")
    os.mkdir("/dev/pts")
    _mount("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "devpts", "newinstance,ptmxmode=0666,mode=620")
    os.symlink("pts/ptmx", "/dev/ptmx")
    for name, target in {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}.items():
        os.symlink(f"/proc/self/fd{target}", f"/dev/{name}")


def _change_root(request: Request) -> None:
    root = request["root"]
    # What the host's automounter mounts later must still come in.
    _mount(None, "/", MS_SLAVE | MS_REC)
    _mount(root, root, MS_BIND)
    # Otherwise a bind of the home folder, which holds the cache, would copy all the mounts made so far.
    _mount(None, root, MS_UNBINDABLE)
    _make_read_only(root)
    # While mounting, absolute paths and links lead into the image, and relative ones to the host.
    os.chdir("/")
    os.chroot(root)
    mounts = request["mounts"]
    if request["isolated"]:
        _mount_private_kernel_folders()
    else:
        kernel = [("/proc", "/proc", True), ("/dev", "/dev", True), ("/sys", "/sys", False)]
        mounts = [*(mount for mount in kernel if os.path.isdir(f".{mount[0]}")), *mounts]
    writable_at = {"/": False, "/proc": True, "/dev": True}
    for host, inside, writable in mounts:
        _bind(host, inside, writable)
        writable_at[os.path.realpath(inside)] = writable
    _protect_inner_mounts(writable_at)
    os.chroot(".")
    _mount(None, root, MS_PRIVATE)
    os.chdir(root)
    _call("pivot_root", ".", ".")
    _call("umount2", ".", MNT_DETACH)
    os.chdir(request["cwd"])


def _drop_capabilities() -> None:
    with open("/proc/sys/kernel/cap_last_cap", "rb") as last:
        for capability in range(int(last.read()) + 1):
            _prctl(PR_CAPBSET_DROP, capability)
    _call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))


def _continue_in_child() -> None:
    """The parent waits, collects orphans if it is process 1, and ends with the child's status."""
    if child := os.fork():
        while (ended := os.wait())[0] != child:
            pass
        status = os.waitstatus_to_exitcode(ended[1])
        os._exit(128 - status if status < 0 else status)
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def _isolate(request: Request) -> None:
    _unshare(NEW_PIDS | NEW_IPC | NEW_HOSTNAME)
    socket.sethostname("envkit")
    _cut_off_network()
    # Signals from the terminal are for the command, and not for the two processes that wait for it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGTSTP})
    _continue_in_child()
    _change_root(request)
    _drop_capabilities()
    if not request["keep_terminal"]:
        os.setsid()
    _continue_in_child()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start(command: list[str], env: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and the command would inherit that.
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        print(f"envkit: {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if error.errno == errno.ENOENT else 126)


def main(descriptor: int) -> None:
    with open(descriptor, "rb") as stream:
        request: Request = json.load(stream)
    try:
        _enter_mount_namespace()
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        _prctl(PR_SET_NO_NEW_PRIVS, 1)
        if request["isolated"]:
            _isolate(request)
        else:
            _change_root(request)
    except OSError as error:
        sys.exit(f"envkit: {error.filename or 'cannot start the sandbox'}: {error.strerror}")
    _start(request["command"], request["env"] | {"PWD": request["cwd"]})


if __name__ == "__main__":
    main(int(sys.argv[1]))
