"""Full and read-only disks, each in a mount namespace of the test's own, and damage to the cache."""

import json
import os
import re
import shutil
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
    lock = tiny_lock(user.folder / "stack", tiny="open('big', 'wb').write(bytes(1 << 23))\n")
    scratch = user.root / "tmp/scratch"
    done = mounted(user, small_disk(scratch), "build", lock, script=f'"$@"; echo $?; ls -A {scratch}')
    assert "No space left" in done.stderr and done.stdout == "1\n"


def test_a_read_only_cache_serves_what_it_has_and_names_itself_for_the_rest(first, tmp_path):
    user = first.clone(without=("trees", "roots"))
    mounts, env = ["--ro-bind", user.root.parent, user.root.parent], {"TMPDIR": str(tmp_path)}
    done = mounted(user, mounts, "build", user.lock, "--out", user.out, "--json", env=env)
    assert done.returncode == 0 and first.digest in done.stdout, done.stderr
    user.forget("wheels")
    done = mounted(user, mounts, "build", user.lock, "--out", user.out, "--json", env=env)
    assert (done.returncode, json.loads(done.stdout)["error"]["cause"]) == (1, "read-only-cache")


@pytest.mark.slow
@pytest.mark.parametrize("option", ["ro", "noexec"])
def test_a_stack_runs_from_a_cache_that_is_mounted(first, option, tmp_path):
    user = first.clone(without=("trees", "roots"))
    script = f'd=$ENVKIT_CACHE_DIR; mount --bind $d $d && mount -o remount,bind,{option} $d && "$@"'
    done = mounted(
        user, ["--cap-add", "ALL"], "run", user.lock, *IMPORT, script=script, env={"TMPDIR": str(tmp_path)}
    )
    assert done.stdout == '"tiny"\n', done.stderr


@pytest.mark.slow
def test_a_sif_runs_with_no_inode_or_byte_left_in_the_cache(first, tmp_path):
    user = first.clone()
    sif = user.build("--format", "sif")["images"][0]["path"]
    disk = "d=$ENVKIT_CACHE_DIR; mount -t tmpfs -o nr_inodes=4,size=4k none $d; mkdir $d/v1"
    script = f'{disk}; cat /dev/zero > $d/a; touch $d/b $d/c $d/d; "$@"'
    done = mounted(
        user, ["--cap-add", "ALL"], "run", sif, *IMPORT, script=script, env={"TMPDIR": str(tmp_path)}
    )
    assert done.stdout == '"tiny"\n' and "No space left" in done.stderr, done.stderr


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
    tree = next(user.root.glob("tmp/trees/*/root/opt/envkit/image.json")).parents[3]
    replace_bytes(tree / "entries.json", lambda it: it[:9])


def _purge_old_files(user):
    """As a cleaner of /tmp does, which goes by the time of each file's last reading."""
    old = ["-type", "f", "-atime", "+10", "-delete"]
    subprocess.run(["find", user.root / "tmp", *old], check=True)


DAMAGE = {
    "no tmp-dir": lambda user: shutil.rmtree(user.root / "tmp"),
    "old files purged": _purge_old_files,
    "cut listing and no root": lambda user: [_cut_listing(user), user.forget("roots")],
}


@pytest.mark.slow
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_run_unpacks_again_what_was_removed(first, damage):
    DAMAGE[damage](user := first.clone(own_trees=True))
    assert user.envkit("run", user.lock, *IMPORT).stdout == '"tiny"\n'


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
    user = first.clone(only=("blobs", "wheels", "trees", "roots", "assembled", "audited"), own_trees=True)
    _each(
        user,
        "tmp/trees/*/root/opt/venv/lib/*/site-packages/tiny.*.so",
        lambda path: replace_bytes(path, flip),
    )
    with running_registry() as registry:
        done = user.envkit("push", user.lock, f"{registry.host}/tiny:1", "--json", env=registry.env)
    assert "damaged" in done.stderr and first.digest in done.stdout


def test_a_build_trusts_no_altered_record_and_no_flipped_bit(first):
    user = first.clone(without=("layers", "roots"), own_trees=True)
    _each(user, "assembled/*", _swap_two_trees)
    _each(
        user,
        "tmp/trees/*/root/opt/venv/lib/*/site-packages/tiny.*.so",
        lambda path: replace_bytes(path, flip),
    )
    result = user.build()
    assert (result["compiled"], result["digest"]) == ([], first.digest)
