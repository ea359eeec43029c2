"""The code that a rendered recipe runs, against servers on loopback."""

import hashlib
import socket
import sys

import pytest

from envkit.in_image.common.driver import find_driver
from envkit.in_image.rendered import download
from envkit.in_image.rendered.plans import File, StepError
from tests.helpers import free_port
from tests.helpers.index import running_index
from tests.helpers.rendered import run

WHEEL = File(origin="pypi", path="a-1-py3-none-any.whl", size=5, sha256=hashlib.sha256(b"wheel").hexdigest())


@pytest.fixture
def secrets(tmp_path, monkeypatch):
    (folder := tmp_path / "secrets").mkdir()
    monkeypatch.setattr(download, "SECRETS", folder)
    monkeypatch.setattr("envkit.in_image.common.retry.PAUSES", (0,))
    monkeypatch.setenv("ENVKIT_DOWNLOADS", str(tmp_path))
    download.addresses.cache_clear()
    yield folder
    download.addresses.cache_clear()


@pytest.fixture(scope="module")
def index():
    with running_index("me:hunter2") as index:
        index.add((WHEEL["path"], b"wheel"))
        yield index


def test_a_secret_mirror_replaces_the_build_argument(secrets, index, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVKIT_MIRRORS", f"pypi=http://127.0.0.1:{free_port()}")
    text = f"\ufeff# ours\r\n\r\npypi={index.url.replace('://', '://me:hunter2@')}\r\n"
    (secrets / "mirrors").write_bytes(text.encode())
    assert download.fetch(WHEEL, tmp_path, tmp_path).read_bytes() == b"wheel"


def test_the_next_address_is_tried_and_a_damaged_copy_replaced(secrets, index, tmp_path, monkeypatch):
    monkeypatch.setenv("ENVKIT_MIRRORS", f"pypi={index.url}/gone pypi={index.url}")
    (secrets / "netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    (tmp_path / WHEEL["sha256"]).write_bytes(b"damaged")
    assert download.fetch(WHEEL, tmp_path, tmp_path).read_bytes() == b"wheel"


def test_other_bytes_are_refused_and_no_password_is_shown(secrets, index, tmp_path):
    (secrets / "mirrors").write_text(f"pypi={index.url.replace('://', '://me:hunter2@')}")
    with pytest.raises(StepError, match=f"its sha256 is {WHEEL['sha256']}, not 0000") as refusal:
        download.fetch(WHEEL | {"sha256": "0" * 64}, tmp_path, tmp_path)
    assert "hunter2" not in str(refusal.value)
    assert not (tmp_path / ("0" * 64)).exists()


def test_a_changed_local_source_is_refused(tmp_path):
    (tmp_path / WHEEL["sha256"]).write_bytes(b"edited")
    with pytest.raises(StepError, match="has no copy of"):
        download.fetch(WHEEL | {"origin": "local"}, tmp_path, tmp_path)


def test_a_compiles_children_have_unix_sockets_and_no_network():
    with socket.create_server(("127.0.0.1", 0)) as server:
        child = (
            f"import socket; socket.socket(socket.AF_UNIX); socket.create_connection({server.getsockname()})"
        )
        start = f"import subprocess, sys; sys.exit(subprocess.call([sys.executable, '-c', {child!r}]))"
        run([sys.executable, "-c", start])
        forbid = "from envkit.in_image.rendered.compiling import forbid_network; forbid_network(); "
        assert "Network is unreachable" in run([sys.executable, "-c", forbid + start], fails=True)


def test_the_flakes_launcher_takes_only_a_real_drivers_libraries(tmp_path, monkeypatch):
    with open(sys.executable, "rb") as stream:
        header = stream.read(20)
    sizes = {"stubs/libcuda.so.1": 100, "driver/libcuda.so.1": 200_000}
    for name, size in (sizes | {"driver/libnvidia-ml.so.1": 100, "driver/libc.so.6": 100}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(header.ljust(size, b"\0"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/stubs:{tmp_path}/driver")
    found = find_driver().libraries
    assert found["libcuda.so"] == found["libcuda.so.1"] == tmp_path / "driver/libcuda.so.1"
    assert "libnvidia-ml.so.1" in found
    assert "libc.so.6" not in found
