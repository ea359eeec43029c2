"""The first step has only busybox, which checks no certificate."""

import shutil
import socket
import subprocess
import threading

from envkit.model.lock import Use
from envkit.model.lock_file import read_lock
from envkit.model.locked import Locked
from envkit.model.platforms import NAMES, host_cpu
from envkit.render.folder import render, stale_files
from envkit.store.downloads import Downloader
from envkit.support import shipped
from tests.helpers import free_port
from tests.helpers.rendered import run

LOCK = shipped.LOCKFILES / "hello-cuda-slim.lock"
LOCKED = Locked(LOCK.stem, read_lock(LOCK), LOCK)


def busybox_in(folder):
    return folder / "builder" / NAMES[host_cpu()].debian / "busybox"


def test_for_a_mirror_with_https_the_folder_carries_the_first_steps_packages(warm_cache, tmp_path):
    Downloader.of(warm_cache, LOCKED).fetch_all(LOCKED.lock.select(Use.bootstrap(host_cpu())))
    mirrors = dict.fromkeys(
        ("debian", "debian-security"), f"https://me:secret@127.0.0.1:{free_port()}/debian"
    )
    render(LOCKED, tmp_path, warm_cache.configured(mirrors=mirrors), hosts=[host_cpu()])
    assert not stale_files(LOCKED, tmp_path, warm_cache)
    shutil.copy(tmp_path / "addresses.txt", builder := tmp_path / "builder")
    run([busybox_in(tmp_path), "sh", builder / "bootstrap.sh", builder])
    run([builder / "bin/python3", "-c", "import ssl"])


def test_over_https_busybox_is_given_no_login_and_no_token(warm_cache, tmp_path):
    render(LOCKED, tmp_path, warm_cache)
    # busybox's wget hands an HTTPS request to a proxy in the clear, which shows all that it would send.
    with socket.create_server(("127.0.0.1", 0)) as server:
        seen = []

        def answer():
            with server.accept()[0] as connection:
                seen.append(connection.recv(9999).decode())
                connection.sendall(b"HTTP/1.1 404 No\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        env = {
            "PATH": str(tmp_path),
            "ENVKIT_ADDRESSES": "/dev/null",
            "ENVKIT_MIRRORS": f"debian=https://me:pw@127.0.0.1:{free_port()}/debian?token=abc",
            "http_proxy": f"http://127.0.0.1:{server.getsockname()[1]}",
        }
        script = [busybox_in(tmp_path), "sh", tmp_path / "builder/bootstrap.sh"]
        subprocess.run([*script, "fetch", "0", "debian", "a.deb", tmp_path / "out"], env=env)
    assert "/debian/a.deb" in seen[0] and "token" not in seen[0] and "Authorization" not in seen[0]
