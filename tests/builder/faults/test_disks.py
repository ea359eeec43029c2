"""Full and read-only disks, each in a mount namespace of the test's own, and damage to the cache."""

import json
import os
import re
import subprocess
import sys

import pytest

from envkit.model.platforms import host_cpu
from tests.helpers import require
from tests.helpers.registry import running_registry
from tests.helpers.tiny import flip, replace_bytes, tiny_lock

IMPORT = ("--", "python", "-c", "import tiny, json; print(json.dumps(tiny.__name__))")


def mounted(user, mounts, *arguments, script='"$@"', env=None):
    command = [require("bwrap"), "--dev-bind", "/", "/", *mounts, "sh", "-c", script, "sh"]
    command += [sys.executable, "-m", "envkit", *arguments]
    variables = os.environ | user.env | (env or {})
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def small_disk(folder):
    folder.mkdir(exist_ok=True)
    return "--size", 4 << 20, "--tmpfs", folder


@pytest.mark.parametrize("full", ["cache", "out"])
def test_too_little_space_is_reported_first_with_the_amount(first, full):
    user = first.clone(without=("wheels",))
    arguments = ("build", user.lock, "--format", "sif", "--out", user.out, "--offline")
    done = mounted(user, small_disk(user.folder / full), *arguments)
    assert done.returncode == 1 and "Compiling" not in done.stderr
    assert re.search(rf"needs about [\d.]+ [MG]B in {user.folder / full}, which has 4 MB free", done.stderr)


def test_a_disk_that_fills_while_packing_keeps_the_last_image(first):
    user = first.clone()
    image = user.out / f"tiny-{host_cpu()}.oci"
    layout = f"mkdir {image}; echo older > {image}/oci-layout"
    script = f'{layout}; "$@"; echo $?; find {user.out} -mindepth 1; cat {image}/*'
    done = mounted(user, small_disk(user.out), "build", user.lock, "--out", user.out, script=script)
    assert "No space left" in done.stderr
    assert done.stdout.split() == ["1", str(image), f"{image}/oci-layout", "older"]


def test_a_disk_that_fills_while_compiling_is_named_and_left_empty(first):
    user = first.clone()
    lock, tmp = tiny_lock(user.folder / "stack", tiny="open('big', 'wb').write(bytes(1 << 23))\n"), user.out
    script, env = f'"$@"; echo $?; ls -A {tmp}', {"ENVKIT_TMP_DIR": str(tmp)}
    done = mounted(user, small_disk(tmp), "build", lock, script=script, env=env)
    assert "No space left" in done.stderr and done.stdout == "1\n"


def test_a_read_only_cache_serves_what_it_has_and_names_itself_for_the_rest(first):
    user = first.clone()
    folders = (user.root.parent, (user.root / "trees").resolve().parent)
    mounts = [word for folder in folders for word in ("--ro-bind", folder, folder)]
    assert mounted(user, mounts, "run", user.lock, *IMPORT).stdout == '"tiny"\n'
    done = mounted(user, mounts, "build", user.lock, "--out", user.out, "--json")
    assert done.returncode == 0 and first.digest in done.stdout, done.stderr
    user.forget("wheels")
    done = mounted(user, mounts, "build", user.lock, "--out", user.out, "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["cause"]) == (1, "read-only-cache")


def _each(user, pattern, damage):
    paths = list(user.root.glob(pattern))
    assert paths
    for path in paths:
        damage(path)


def _swap_two_trees(path):
    checksum, record = json.loads(path.read_bytes())
    record["trees"][:2] = reversed(record["trees"][:2])
    replace_bytes(path, lambda _: json.dumps([checksum, record]).encode())


def _cut_listing(user):
    tree = next(user.root.glob("trees/*/root/opt/envkit/image.json")).parents[3]
    replace_bytes(tree / "entries.json", lambda it: it[:9])


_MODULE = "opt/python/lib/python3.??/json/decoder.py"
DAMAGE = {
    "purged root": lambda user: _each(user, f"roots/*/{_MODULE}", os.unlink),
    "purged tree and root": lambda user: [
        _each(user, f"{folder}/{_MODULE}", os.unlink) for folder in ("roots/*", "trees/*/root")
    ],
    # A run reads the listing of a tree only when its root is not whole.
    "cut listing and purged root": lambda user: [_cut_listing(user), DAMAGE["purged root"](user)],
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_mends_a_damaged_root(first, damage):
    DAMAGE[damage](user := first.clone(own_trees=True))
    done = user.envkit("run", user.lock, *IMPORT)
    assert done.stdout == '"tiny"\n' and "damaged" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(("run", *IMPORT), marks=pytest.mark.slow),
        pytest.param(("build", "--format", "sif"), marks=pytest.mark.slow),
        pytest.param(("audit",), marks=pytest.mark.slow),
        ("size",),
    ],
    ids=lambda command: command[0],
)
def test_a_cut_listing_beside_a_whole_root_changes_no_result(first, command):
    def output(user):
        return user.envkit(command[0], user.lock, *command[1:]).stdout.replace(str(user.folder), "")

    _cut_listing(user := first.clone(own_trees=True))
    assert output(user) == output(first.clone())


@pytest.mark.slow
def test_a_push_mends_a_damaged_tree(first):
    user = first.clone(
        only=("blobs", "wheels", "trees", "roots", "fingerprints", "assembled", "audited"), own_trees=True
    )
    _each(user, "trees/*/root/opt/venv/lib/*/site-packages/tiny.*.so", lambda path: replace_bytes(path, flip))
    with running_registry() as registry:
        done = user.envkit("push", user.lock, f"{registry.host}/tiny:1", "--json", env=registry.env)
    assert "damaged" in done.stderr and first.digest in done.stdout


def test_a_build_trusts_no_altered_record_and_no_flipped_bit(first):
    user = first.clone(without=("oci-layers", "roots"), own_trees=True)
    _each(user, "assembled/*", _swap_two_trees)
    _each(user, "trees/*/root/opt/venv/lib/*/site-packages/tiny.*.so", lambda path: replace_bytes(path, flip))
    result = user.build()
    assert (result["compiled"], result["digest"]) == ([], first.digest)
