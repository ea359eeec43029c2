"""Starting envkit as a shell would, seeing what outlives it, and a mirror that can misbehave."""

import contextlib
import ctypes
import http.server
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import unquote

_SET_CHILD_SUBREAPER = 36


def start(user, *arguments, env=None):
    return subprocess.Popen(
        [sys.executable, "-m", "envkit", *map(str, arguments)],
        env=os.environ | user.env | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        # A test run in the background has it ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def strike(child, number):
    """A terminal sends Ctrl-C to the whole group. `kill -9` hits envkit alone, which then cannot tidy up."""
    (os.killpg if number == signal.SIGINT else os.kill)(child.pid, number)


def wait_until(condition, child):
    """False if the process ended first."""
    while child.poll() is None:
        if condition():
            return True
        time.sleep(0.005)
    return False


def _children():
    found = set()
    for path in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((path / "stat").read_text().rpartition(")")[2].split()[1]) == os.getpid():
                found.add(int(path.name))
    return found


@contextlib.contextmanager
def strays():
    """Adopts orphans. Afterwards the list has the commands of those that lived on, which are then killed."""
    before, living = _children(), []
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield living
    finally:
        deadline = time.monotonic() + 10
        while orphans := _children() - before:
            for pid in orphans:
                if not os.waitpid(pid, os.WNOHANG)[0] and time.monotonic() > deadline:
                    living.append(Path(f"/proc/{pid}/cmdline").read_text())
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
            time.sleep(0.01)
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 0, 0, 0, 0)


class Request(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(self.start)
        with contextlib.suppress(ConnectionError):
            self.server.behave(self)

    def log_message(self, *_):
        pass

    @property
    def name(self):
        return unquote(self.path.rpartition("/")[2])

    def refuse(self, status, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def send(self, data, most=None, pause=0):
        """Sends the range that was asked for, but at most `most` bytes of it."""
        if self.start >= len(data):
            return self.refuse(416)
        self.refuse(206 if self.start else 200, **{"Content-Length": len(data) - self.start})
        body = data[self.start :][:most]
        for at in range(0, len(body), 1 << 16):
            self.wfile.write(body[at : at + (1 << 16)])
            time.sleep(pause)
        return None

    def stall(self):
        self.server.closing.wait()


@contextlib.contextmanager
def mirror(behave):
    """A server with a `url`, and the first byte that each request asked for in `starts`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Request) as server:
        server.behave, server.starts, server.closing = behave, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
