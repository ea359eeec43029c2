"""With the network off, nothing connects to a mirror, a registry or a proxy."""

import contextlib
import os
import shlex
import socketserver
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import envkit as api
from envkit.cli import COMMANDS
from envkit.export.formats import FORMATS
from envkit.model.lock_file import read_lock
from tests.helpers import envkit
from tests.helpers.index import running_index, wheel
from tests.helpers.slurm import slurm
from tests.helpers.stacks import configured, define

ORIGINS = ("pypi", "conda-forge", "debian", "debian-security", "debian-snapshot")
LINES = [
    "list",
    "init new.toml --from requirements.txt",
    "add mine.toml six",
    "remove mine.toml hello-cuda",
    "lock mine.toml --upgrade",
    "lock mine.toml --security",
    *(f"lock {name}.toml" for name in ("mine", "by-git", "by-url", "on-base", "with-conda")),
    "build {lock} --out out",
    "build {lock} --slurm --out out",
    "build {lock} --engine docker",
    "render {lock} --out rendered",
    "run {lock} --with six -- true",
    "shell {lock}",
    "check {lock}",
    "audit {lock}",
    "doctor {lock}",
    "explain requirements.txt",
    "why {lock} tiny",
    "tree {lock}",
    "outdated {lock}",
    "diff {lock} hello-cuda",
    "size {lock}",
    "verify {image}",
    "push {image} {host}/image:1 --plain-http",
    "pull {host}/image:1 --plain-http",
    "bundle {lock} --out bundle.tar",
    *(f"export {{lock}} --format {name} --out exported-{name}/" for name in FORMATS),
    "env {lock} venv",
    "job {lock} --with six -- true",
    "launch {lock} -- true",
    "sites",
    "cache verify",
    "schema",
    "completion bash",
]


@pytest.fixture
def place(first, tmp_path, monkeypatch):
    """A folder of stacks, in which every address leads to one server that counts its connections."""
    connections = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            connections.append(self.rfile.readline())
            self.wfile.write(b"HTTP/1.0 404 Not Found\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        host = f"127.0.0.1:{server.server_address[1]}"
        mirrors = {origin: f"http://{host}/{origin}" for origin in ORIGINS}
        env = configured(tmp_path, mirrors=mirrors, **{"wheel-caches": [f"{host}/team/wheels"]})
        env |= {"ENVKIT_CACHE_DIR": tmp_path / "cache"}
        env |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), f"http://{host}")
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(tmp_path)
        (tmp_path / "requirements.txt").write_text("torch\n")
        parent = {"extends": "hello-cuda-slim"}
        define(tmp_path, "mine", **parent, dependencies=["hello-cuda"])
        define(tmp_path, "by-git", **parent, dependencies=[f"lib @ git+http://{host}/lib.git"])
        define(tmp_path, "by-url", **parent, dependencies=[f"lib @ http://{host}/lib-1.tar.gz"])
        define(tmp_path, "on-base", **parent, base=f"{host}/base:1")
        define(tmp_path, "with-conda", **parent, conda_packages=["ffmpeg"])
        yield SimpleNamespace(
            connections=connections, host=host, lock=first.lock, image=next(first.out.iterdir())
        )
        server.shutdown()


def test_the_mirror_counts_what_reaches_it(place):
    with pytest.raises(api.FetchError):
        api.Stack.open(place.lock).fetch()
    assert place.connections


def test_every_command_is_tried():
    assert {line.split()[0] for line in LINES} == set(COMMANDS)


@pytest.mark.slow
@pytest.mark.parametrize("warm", [False, True])
def test_no_command_makes_a_request(place, first, warm):
    """The warm cache has all but the compiled wheel, which a registry might have."""
    env = os.environ | {"ENVKIT_OFFLINE": "1"}
    if warm:
        env["ENVKIT_CACHE_DIR"] = first.clone(without=["wheels"]).env["ENVKIT_CACHE_DIR"]
    with slurm(nodes=1) as cluster:
        for line in sorted(LINES, key=lambda line: "--slurm" not in line):
            words = shlex.split(line.format(**vars(place)))
            done = subprocess.run(
                [sys.executable, "-m", "envkit", *words],
                env=env | cluster,
                input="",
                capture_output=True,
                text=True,
            )
            assert not place.connections, line
            assert "Traceback" not in done.stderr and "--help" not in done.stderr, done.stderr
            if warm and "--slurm" in line:
                assert not done.returncode and "Submitted job" in done.stderr, done.stderr


def test_no_call_of_the_api_makes_a_request(place):
    stack, mine = api.Stack.open(place.lock, offline=True), api.Stack.open("mine.toml", offline=True)
    image, built = stack.image(), api.Image.open(place.image, offline=True)
    calls = [
        (mine.lock,),
        (mine.update,),
        (mine.drift,),
        (mine.add, ["six"]),
        (mine.remove, ["hello-cuda"]),
        *(
            (getattr(stack, name),)
            for name in ("tree", "outdated", "build", "fetch", "compile", "image", "platform")
        ),
        (stack.why, "tiny"),
        (stack.diff, stack),
        (stack.build_shell, "tiny", ["true"]),
        *((getattr(stack, name), name) for name in ("render", "stale_renders", "bundle", "venv")),
        *((stack.export, name, f"exported-{name}/") for name in FORMATS),
        *((getattr(image, name),) for name in ("shell", "check", "size", "audit", "targets")),
        *((getattr(image, name), ["true"]) for name in ("run", "job", "launch")),
        (built.verify,),
        (built.push, f"{place.host}/image:1"),
    ]
    for method, *arguments in calls:
        with contextlib.suppress(api.EnvkitError):
            method(*arguments)
        assert not place.connections, method
    public = {name for kind in (api.Stack, api.Image) for name in dir(kind) if callable(getattr(kind, name))}
    untried = {name for name in public if name[0] != "_"} - {method.__name__ for method, *_ in calls}
    assert untried == {"open", "from_lock", "from_bundle"}


def test_a_relock_that_needs_no_new_file_works_from_the_cache(tmp_path):
    with running_index() as index, running_index() as site:
        index.add(
            wheel("app", "1", ["lib", "ours"]), wheel("lib", "1"), wheel("tool", "1"), wheel("new", "1")
        )
        site.add(wheel("ours", "1"))
        keys = {
            "index": [{"name": "site", "url": site.url, "explicit": True}],
            "sources": {"ours": {"index": "site"}},
        }
        env = configured(tmp_path, mirrors={"pypi": index.url})
        envkit("lock", path := define(tmp_path, dependencies=["app", "tool"], **keys), env=env)
        index.requests.clear()
        site.requests.clear()
        envkit("lock", define(tmp_path, dependencies=["app", "lib>=1"], **keys), "--offline", env=env)
        lock = read_lock(path.with_suffix(".lock"))
        assert lock.python_versions(lock.stack.platforms[0]).keys() == {"app", "lib", "ours"}
        refused = envkit("add", path, "new", env=env | {"ENVKIT_OFFLINE": "1"}, status=1)
        assert "needs the network" in refused.stderr
        assert not index.requests and not site.requests
