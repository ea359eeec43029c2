"""A marker in ignored files, tokens and logins reaches nothing that envkit writes, prints or starts."""

import base64
import gzip
import io
import os
import random
import string
import subprocess
import sys
import zipfile

import pytest

from envkit.formats import sif
from envkit.formats.nodes import File, walk
from envkit.formats.squashfs.read import reading
from tests.helpers import registry, require
from tests.helpers.git import git
from tests.helpers.index import running_index, wheel
from tests.helpers.stacks import configured, define, write_files

PYPROJECT = '[project]\nname = "ours"\nversion = "1"\n[tool.setuptools]\npy-modules = ["ours"]\n'
WITHOUT_AN_IMAGE = [
    "lock stack.toml --json",
    "add stack.toml second",
    "render stack.toml --out out/rendered",
    "export stack.toml --format cyclonedx --out out/bom.json",
    "job stack.toml --env HF_TOKEN --out out/job.sh -- true",
]
WITH_AN_IMAGE = [
    "remove stack.toml second",
    "init out/imported.toml --from requirements.txt",
    "build stack.toml --format oci,sif,squashfs --out out/images",
    "run stack.toml --env HF_TOKEN -- true",
    "check stack.toml --no-gpu --junit out/junit.xml",
    "bundle stack.toml --no-envkit --out out/stack.bundle",
    *(
        f"export stack.toml --format {it} --out out/{it}/"
        for it in ("pylock", "wheels", "module", "devcontainer")
    ),
    "export stack.toml --format requirements --out out/requirements.txt",
    "env stack.toml out/env",
    "push stack.toml {registry}/team/stack:1",
    "pull {registry}/team/stack:1 --out out/pulled",
]


def plant_files(folder, marker, rng):
    """Each way of ignoring a file gets one, at a random depth in the source. So do secrets under [files]."""
    git(folder, "init", "--quiet")
    files = {"libs/ours/pyproject.toml": PYPROJECT, "libs/ours/ours.py": "", "app/train.py": ""}
    for ignore_file in (".gitignore", "libs/.gitignore", "libs/ours/.gitignore", ".git/info/exclude"):
        name = "".join(rng.choices(string.ascii_lowercase, k=8))
        files[ignore_file] = rng.choice([name, f"{name[:6]}*", f"**/{name}"]) + rng.choice(["\n", "\r\n"])
        files[f"libs/ours/{'deep/' * rng.randrange(3)}{name}"] = marker
    for name in rng.sample([".env", ".netrc", ".ssh/id", "id_rsa", ".aws/credentials"], 2):
        files[f"app/{'deep/' * rng.randrange(3)}{name}"] = marker
    write_files(folder, files)
    return {folder / name for name in files}


def contents(path):
    """Its bytes, and those of what it holds compressed."""
    if path.suffix in (".sif", ".squashfs"):
        with reading(path, sif.root_partition(path).start if path.suffix == ".sif" else 0) as image:
            files = [node for _, node in walk(image.outline()) if isinstance(node, File)]
            yield from (b"".join(image.chunks(it)) for it in sorted(files, key=lambda it: it.content))
    yield (data := path.read_bytes())
    if data.startswith(b"\x1f\x8b"):
        yield gzip.decompress(data)
    if path.suffix == ".whl":
        yield from map((archive := zipfile.ZipFile(io.BytesIO(data))).read, archive.namelist())


@pytest.mark.parametrize(
    ("seed", "commands"),
    [(1, WITHOUT_AN_IMAGE), pytest.param(2, WITHOUT_AN_IMAGE + WITH_AN_IMAGE, marks=pytest.mark.slow)],
    ids=["without an image", "every command"],
)
def test_no_command_gives_a_secret_away(seed, commands, tmp_path):
    rng = random.Random(seed)
    marker = "".join(rng.choices(string.ascii_letters + string.digits, k=24))
    (work := tmp_path / "work").mkdir()
    planted = plant_files(work, marker, rng)
    with (
        running_index(f"me:{marker}") as by_login,
        running_index(f"token:{marker}") as by_config,
        registry.running_registry() as server,
    ):
        by_login.add(wheel("first", "1.0"), wheel("second", "1.0"))
        by_config.add(wheel("third", "1.0"))
        indexes = {"login": by_login.url, "config": "https://index.invalid/simple"}
        define(
            work,
            dependencies=["ours", "first", "third"],
            index=[{"name": name, "url": url, "explicit": True} for name, url in indexes.items()],
            sources={"ours": {"path": "libs/ours"}, "third": {"index": "config"}}
            | {name: {"index": "login"} for name in ("first", "second")},
            files={"/app": "app"},
        )
        with_token = by_config.url.replace("://", f"://token:{marker}@")
        write_files(work, {"requirements.txt": f"--extra-index-url {with_token}\nthird\n"})
        mirrors = {"index:config": with_token, "debian-snapshot": ""}
        env = os.environ | server.env | {"ENVKIT_DEBUG": "1", "HF_TOKEN": marker}
        env |= {"UV_INDEX_LOGIN_USERNAME": "me", "UV_INDEX_LOGIN_PASSWORD": marker}
        env |= {"ENVKIT_CONFIG": str(configured(tmp_path, mirrors=mirrors)["ENVKIT_CONFIG"])}
        traced = [require("strace"), "-f", "--seccomp-bpf", "-qq", "-e", "trace=execve", "-s", "100000"]
        (work / "out").mkdir()
        for number, command in enumerate(commands):
            words = command.format(registry=server.host).split()
            argv = [*traced, "-o", f"out/{number}.started", sys.executable, "-m", "envkit", *words]
            done = subprocess.run(argv, cwd=work, env=env, capture_output=True)
            assert done.returncode == 0, f"{command}: {done.stderr.decode()[-2000:]}"
            (work / f"out/{number}.printed").write_bytes(done.stdout + done.stderr)
        written = [it for top in (work, server.folder / "data") for it in top.rglob("*")]
        written = [it for it in written if it.is_file() and not it.is_symlink()]
        logins = (f"me:{marker}", f"token:{marker}", f"{registry.USER}:{registry.PASSWORD}")
        forms = [
            marker.encode(),
            registry.PASSWORD.encode(),
            *(base64.b64encode(it.encode()) for it in logins),
        ]
        found = {it for it in written if any(form in data for data in contents(it) for form in forms)}
    assert b"/uv" in (work / "out/0.started").read_bytes()
    assert found == {it for it in planted if marker in it.read_text()} | {work / "requirements.txt"}
