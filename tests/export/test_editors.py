"""The Jupyter kernel spec and devcontainer.json."""

import json
import time

import pytest
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

from envkit.model.platforms import NAMES, host_cpu
from tests.helpers import envkit


def test_a_stack_with_no_ipykernel_is_told_what_to_add(tmp_path):
    done = envkit("export", "hello-cuda", "--format", "kernel", "--out", tmp_path / "k", status=2)
    assert "envkit add STACK ipykernel" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_jupyter_starts_the_kernel_runs_a_cell_and_interrupts_one(tmp_path, monkeypatch):
    (folder := tmp_path / "it's {prefix} $HOME").mkdir()
    (folder / "my.toml").write_text(
        f'python = "3.12"\ncuda = "13.0"\ngpus = ["h100"]\nplatforms = ["{host_cpu()}"]\n'
        'dependencies = ["ipykernel"]\n'
    )
    envkit("export", folder / "my.toml", "--format", "kernel", "--out", tmp_path / "kernels/my.v2")
    monkeypatch.delenv("ENVKIT_CACHE_DIR")
    specs = KernelSpecManager(kernel_dirs=[str(tmp_path / "kernels")])
    manager = KernelManager(kernel_name="my.v2", kernel_spec_manager=specs)
    manager.start_kernel(cwd=tmp_path)
    client = manager.blocking_client()
    try:
        client.start_channels()
        client.wait_for_ready(timeout=120)

        def value(expression):
            reply = client.execute("import sys", user_expressions={"it": expression}, reply=True, timeout=60)
            return reply["content"]["user_expressions"]["it"]["data"]["text/plain"]

        assert value("sys.prefix") == "'/opt/venv'"
        client.execute(
            "import time; kept = 42; open('started', 'w').close(); time.sleep(600)", stop_on_error=False
        )
        while not (tmp_path / "started").exists():
            assert manager.is_alive()
            time.sleep(0.05)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        assert value("kept") == "42"
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
    assert not manager.is_alive()


def test_a_devcontainer_builds_the_rendered_dockerfile(first, tmp_path):
    lock = tmp_path / '${localEnv:HOME} "a".lock'
    lock.write_bytes(first.lock.read_bytes())
    (tmp_path / "tiny").symlink_to(first.lock.parent / "tiny")
    for out in (".devcontainer", ".devcontainer/devcontainer.json"):
        envkit("export", lock, "--format", "devcontainer", "--out", tmp_path / out)
    text = (tmp_path / ".devcontainer/devcontainer.json").read_text()
    build = json.loads(text)["build"]
    assert "${" not in text and build["options"] == [f"--platform=linux/{NAMES[host_cpu()].debian}"]
    assert (tmp_path / ".devcontainer" / build["dockerfile"]).is_file()
    envkit(
        "render",
        lock,
        "--check",
        "--platform",
        host_cpu(),
        "--out",
        tmp_path / ".devcontainer" / build["context"],
    )


def test_edits_to_an_exported_devcontainer_stay(tmp_path):
    export = ("export", "hello-cuda", "--format", "devcontainer", "--out", tmp_path, "--platform")
    envkit(*export, "x86_64")
    path = tmp_path / "devcontainer.json"
    path.write_text(edited := path.read_text().replace("{", '{ // mine\n "remoteUser": "me",', 1))
    envkit(*export, "aarch64")
    assert path.read_text() == edited.replace("linux/amd64", "linux/arm64")


def test_a_users_own_devcontainer_is_not_replaced(tmp_path):
    (tmp_path / "devcontainer.json").write_text("// mine\n{}")
    done = envkit("export", "hello-cuda", "--format", "devcontainer", "--out", tmp_path, status=2)
    assert "envkit did not write it" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["// mine\n{}"]
