import json
import os
import pty
import pwd
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from envkit.in_image.common.driver import find_driver
from tests.helpers import engines, envkit, envkit_json
from tests.helpers.hello import hello_image
from tests.helpers.stand_in_driver import stand_in_driver

LOOK_AROUND = """
import ctypes, getpass, json, os, pwd, socket, sys
def writable(folder):
    try:
        open(os.path.join(folder, "written"), "w").close()
    except OSError:
        return False
    return True
folders = ("/", "/opt/venv", "/data", "/usr/share/new", os.environ["HOME"], ".")
print("to stderr", file=sys.stderr)
print(json.dumps({
    "argv": sys.argv[1:], "stdin": sys.stdin.read(), "cwd": os.getcwd(), "env": dict(os.environ),
    "user": pwd.getpwuid(os.getuid()).pw_name, "localhost": socket.gethostbyname("localhost"),
    "writable": list(filter(writable, folders)),
    "data": os.listdir("/data"), "cuInit": ctypes.CDLL("libcuda.so.1").cuInit(0), "prefix": sys.prefix,
    "kernel": [os.path.isdir(it) for it in ("/dev/shm", "/sys/devices")],
}))
sys.exit(42)
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return stand_in_driver(tmp_path_factory.mktemp("driver"))


def test_a_command_gets_the_hosts_folders_streams_and_driver_but_not_its_toolchain(
    engine, image, driver, tmp_path
):
    for name in ("home", "work", "data", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/given").touch()
    host = {"HOME": tmp_path / "home", "LD_LIBRARY_PATH": driver, "DRIVER_ERROR": 77, "KEPT": "a $b\n'c'"}
    host |= {"CUDNN_HOME": "/host", "CC": "icc", "PYTHONPATH": "/host", "CHANGED": "host"}
    words = ["two words", "", "$HOME", "--json"]
    done = envkit(
        *("run", image, "--bind", f"../data:/data:ro,{tmp_path}/out:/usr/share/new", "--env", "CHANGED=0,1"),
        *("--", "python", "-c", LOOK_AROUND, *words),
        status=42,
        env=engine | host,
        cwd=tmp_path / "work",
        input="from stdin",
    )
    seen = json.loads(done.stdout)
    env = seen.pop("env")
    assert seen == {
        "argv": words,
        "stdin": "from stdin",
        "cwd": str(tmp_path / "work"),
        "user": pwd.getpwuid(os.getuid()).pw_name,
        "localhost": "127.0.0.1",
        "writable": ["/usr/share/new", str(tmp_path / "home"), "."],
        "data": ["given"],
        "cuInit": 77,
        "prefix": "/opt/venv",
        "kernel": [True, True],
    }
    assert "to stderr" in done.stderr
    assert (env["KEPT"], env["CHANGED"]) == (host["KEPT"], "0,1")
    assert not {"/host", "icc"} & set(env.values())
    assert str(driver) not in env["LD_LIBRARY_PATH"]
    assert (tmp_path / "out/written").stat().st_uid == os.getuid()


def test_signals_reach_the_command_and_its_answer_comes_back(engine, image):
    script = "trap 'echo usr1' USR1; trap 'exit 9' TERM; echo ready; for _ in {1..900}; do sleep 0.1; done"
    argv = [sys.executable, "-m", "envkit", "run", image, "--", "bash", "-c", script]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, env=os.environ | engine, **options) as child:
        assert child.stdout.readline() == "ready\n"
        child.send_signal(signal.SIGUSR1)
        assert child.stdout.readline() == "usr1\n"
        child.terminate()
        assert child.wait(60) == 9


COUNT_SIGNALS = """
import os, signal, sys
reading, writing = os.pipe()
os.set_blocking(writing, False)
signal.set_wakeup_fd(writing)  # It gets a byte for each delivery, where a handler could miss a repeat.
for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGUSR2):
    signal.signal(number, lambda *_: None)
print("ready", flush=True)
while (number := os.read(reading, 1)[0]) != signal.SIGUSR2:
    print(signal.Signals(number).name, flush=True)
"""


def test_a_signal_to_the_process_group_reaches_the_command_once(engine, image):
    argv = [sys.executable, "-m", "envkit", "run", image, "--", "python", "-c", COUNT_SIGNALS]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True, "process_group": 0}
    with subprocess.Popen(argv, env=os.environ | engine, **options) as child:
        try:
            assert child.stdout.readline() == "ready\n"
            for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
                os.killpg(child.pid, number)
                assert child.stdout.readline() == f"{number.name}\n"
            # envkit passes signals on in order, so any repeat would come before this one.
            child.send_signal(signal.SIGUSR2)
            assert child.stdout.read() == ""
            assert child.wait(60) == 0
        finally:
            child.kill()


def test_a_program_with_an_equals_sign_in_its_path_is_run(engine, image, tmp_path):
    (tmp_path / "lr=0.1").mkdir()
    (tmp_path / "lr=0.1/train.sh").write_text('#!/bin/sh\necho "trained $1"; exit 3')
    (tmp_path / "lr=0.1/train.sh").chmod(0o755)
    done = envkit("run", image, "--", "./lr=0.1/train.sh", "a=b", env=engine, cwd=tmp_path, status=3)
    assert done.stdout == "trained a=b\n"


@pytest.mark.parametrize("word", ["A=1", "-"])
def test_a_word_that_only_env_would_accept_is_no_command(root, word):
    assert not envkit("run", root, "--", word, status=127).stdout


def test_ctrl_c_in_a_shell_ends_only_the_running_command(engine, image):
    pid, terminal = pty.fork()
    if not pid:
        os.chdir("/")  # Under the home folder, the prompt would show ~.
        os.execve(sys.executable, [sys.executable, "-m", "envkit", "shell", str(image)], os.environ | engine)

    def type_after(prompt, keys):
        seen = b""
        while prompt not in seen:
            seen += os.read(terminal, 4096)
        os.write(terminal, keys)

    type_after(b"envkit /", b"python -c 'import time; print(6 * 7007); time.sleep(600)'\n")
    type_after(b"42042", b"\x03")
    type_after(b"envkit /", b"exit 5\n")
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 5
    os.close(terminal)


def test_each_engine_passes_hello_cudas_cpu_checks(engine, image):
    checks = envkit_json("check", image, "--no-gpu", env=engine)["checks"]
    assert {(check["gpu"], check["status"]) for check in checks} == {(False, "passed"), (True, "skipped")}


def test_a_sif_runs_under_apptainer_without_being_unpacked(tmp_path):
    with engines.apptainer() as env:
        if "APPTAINER_UNSQUASH" in env:
            pytest.skip("this user cannot mount a SIF")
        env |= {"ENVKIT_CACHE_DIR": tmp_path}
        assert envkit("run", hello_image("sif"), "--", "printenv", "APPTAINER_NAME", env=env).stdout.strip()
    assert not list(tmp_path.glob("*/unpacked/*"))


def test_an_image_runs_with_an_empty_cache_and_the_hosts_bubblewrap(root, tmp_path):
    envkit("run", root, "--", "sh", "-c", "kill -SEGV $$", env={"ENVKIT_CACHE_DIR": tmp_path}, status=139)
    filled = {path.name for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size}
    assert filled <= {"CACHEDIR.TAG"}


def test_a_missing_command_or_folder_is_named(root):
    assert "no-such-program" in envkit("run", root, "--", "no-such-program", status=127).stderr
    assert "--bind" in envkit("run", root, "--pwd", "/nowhere", "--", "pwd", status=2).stderr
    assert envkit("run", root, "--pwd", "/opt/venv", "--", "pwd").stdout == "/opt/venv\n"


def test_a_working_folder_that_would_hide_the_image_is_left_out(root):
    done = envkit("run", root, "--", "pwd", cwd="/usr/lib")
    assert done.stdout == "/\n"
    assert "Starting in /" in done.stderr


def test_an_editable_checkout_comes_ahead_of_the_images_copy(root, tmp_path):
    module = envkit_json("check", root, "--only", "import")["checks"][0]["name"].removeprefix("import ")
    (tmp_path / "src" / module).mkdir(parents=True)
    (tmp_path / "src" / module / "__init__.py").write_text("print('edited')")
    assert (
        envkit("run", root, "--editable", tmp_path, "--", "python", "-c", f"import {module}").stdout
        == "edited\n"
    )


def test_without_a_gpu_check_ends_with_3_and_says_why(tmp_path):
    done = envkit(
        "check", "hello-cuda", "--junit", tmp_path / "out.xml", env={"CUDA_VISIBLE_DEVICES": ""}, status=3
    )
    assert "no GPU" in done.stdout
    assert find_driver() or "gpu-not-passed-to-container" in done.stdout
    assert int(ElementTree.parse(tmp_path / "out.xml").getroot()[0].get("errors")) >= 2


def test_check_names_the_cause_when_the_gpu_is_not_the_images(root, driver):
    env = {"LD_LIBRARY_PATH": driver, "DRIVER_SM": 70}
    (result,) = envkit_json("check", root, "--only", "gpu driver", env=env, status=1)["checks"]
    assert (result["status"], result["cause"]) == ("failed", "no-kernel-image")


@pytest.mark.slow
def test_an_image_of_the_other_cpu_runs_its_subprocesses_and_its_checks():
    other = "aarch64" if os.uname().machine == "x86_64" else "x86_64"
    code = "import subprocess; subprocess.run(['uname', '-m'])"
    assert (
        envkit("run", "hello-cuda-slim", "--platform", other, "--", "python", "-c", code).stdout
        == f"{other}\n"
    )
    envkit("check", "hello-cuda-slim", "--platform", other, "--no-gpu")
