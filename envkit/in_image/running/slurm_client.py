"""Has the host run a bash script with this process's streams. The other end is slurm_relay.sh."""

import contextlib
import os
import select
import signal
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

RELAY = Path("/opt/envkit-slurm")
_CHUNK = 1 << 16
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class NoRelay(Exception):
    pass


def about_the_relay() -> list[str]:
    """Its folder on the host, and then the command that prints the path of the entry script."""
    return os.fsdecode((RELAY / "host").read_bytes()).split("\0")[:-1]


def on_host(
    script: str,
    *,
    files: Mapping[str, bytes] | None = None,
    with_input: bool = False,
    output: Callable[[bytes], object] | None = None,
) -> int:
    """Returns its exit status. It finds `files` in `${0%/*}/files`."""
    request = Path(tempfile.mkdtemp(dir=RELAY))
    (request / "script").write_bytes(os.fsencode(script))
    (request / "files").mkdir()
    for name, data in (files or {}).items():
        (request / "files" / name).write_bytes(data)
    for name in ("out", "err", "status", "signals"):
        os.mkfifo(request / name)
    if with_input:
        os.mkfifo(request / "in")
        threading.Thread(target=_send_input, args=[request / "in"], daemon=True).start()
    else:
        (request / "in").touch()
    with contextlib.ExitStack() as stack:

        def opened(name: str, mode: int) -> int:
            stack.callback(os.close, descriptor := os.open(request / name, mode | os.O_NONBLOCK))
            return descriptor

        # However this process ends, the pipe closes, and the host then ends the script.
        signals = opened("signals", os.O_RDWR)

        def pass_on(number: int, _frame: object) -> None:
            os.write(signals, b"%d\n" % number)

        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, pass_on))
        streams = {
            opened("out", os.O_RDONLY): output or (lambda data: _write(1, data)),
            opened("err", os.O_RDONLY): lambda data: _write(2, data),
        }
        status = opened("status", os.O_RDONLY)
        request.with_suffix(".ready").touch()
        _ring()
        return _follow(streams, status)


def _ring() -> None:
    """It fails if no process reads the pipe."""
    try:
        bell = os.open(RELAY / "bell", os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        raise NoRelay from None
    os.write(bell, b"\n")
    os.close(bell)


def _follow(streams: dict[int, Callable[[bytes], object]], status: int) -> int:
    def pass_on(ready: list[int]) -> None:
        for descriptor in streams.keys() & ready:
            if data := os.read(descriptor, _CHUNK):
                streams[descriptor](data)
            else:
                del streams[descriptor]

    while status not in (ready := select.select([*streams, status], [], [])[0]):
        pass_on(ready)
    while ready := select.select(list(streams), [], [], 0)[0]:
        pass_on(ready)
    if not (text := os.read(status, _CHUNK)):
        raise NoRelay
    return int(text)


def _send_input(pipe: Path) -> None:
    with contextlib.suppress(OSError), pipe.open("wb", buffering=0) as target:
        while data := os.read(0, _CHUNK):
            _write(target.fileno(), data)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
