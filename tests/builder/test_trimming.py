"""`trim-gpu-code`, on real libraries that hold nvcc's fat binaries."""

import base64
import csv
import hashlib
import json
import os
import struct

import pytest

from envkit import Image, Stack
from envkit.formats.elf import open_elf
from envkit.formats.fatbin import read_gpu_code
from envkit.formats.tree import is_intact
from envkit.in_image.root.gpu_trim import REPORT, trim_tree
from envkit.store.trimmed_trees import trimmed_tree
from envkit.support.errors import BuildError, InputError
from envkit.support.files import sha256_file
from tests.helpers.images import listing, make_tree
from tests.helpers.index import running_index, wheel
from tests.helpers.libraries import FATBINS, PLAIN, compile_to
from tests.helpers.opening import open_image
from tests.helpers.stacks import define

ALL = "sm_80_ptx sm_86 sm_90a sm_100f ptx_90a ptx_100f"


def fat_binary(names):
    """One fat binary with the entries of several, as nvcc writes for several targets."""
    entries = b"".join((FATBINS / f"{name}.fatbin").read_bytes()[16:] for name in names.split())
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def library(path, *groups, section=".nv_fatbin", source=PLAIN):
    path.parent.mkdir(parents=True, exist_ok=True)
    (code := path.with_suffix(".code")).write_bytes(b"".join(map(fat_binary, groups)))
    compile_to(path, rf'__asm__(".section {section},\"a\"\n.balign 8\n.incbin \"{code}\"\n.text");' + source)
    code.unlink()
    return path


def targets(path):
    with open_elf(str(path)) as file:
        cubins, ptx = read_gpu_code(file)
    return {*cubins, *ptx}


@pytest.mark.parametrize(
    ("groups", "gpus", "kept"),
    [
        ([ALL], "sm_90", "sm_90a"),
        ([ALL], "sm_89", "sm_80 sm_86"),
        ([ALL], "sm_103", "sm_100f"),
        ([ALL], "sm_120", "compute_80"),
        ([ALL], "sm_80 sm_90a", "sm_80 sm_90a"),
        ([ALL], "sm_90+ptx", "sm_90a sm_100f compute_80 compute_90a compute_100f"),
        (["sm_86 sm_90", "sm_80_ptx"], "sm_90", "sm_90 compute_80"),
        (["sm_80 sm_90_lz4", "sm_86 sm_90_plain"], "sm_90", "sm_90"),
    ],
)
def test_all_that_a_named_gpu_runs_is_kept_and_the_rest_goes(groups, gpus, kept, tmp_path):
    path = library(tmp_path / "lib.so", *groups)
    before = path.read_bytes()
    trim_tree(tmp_path, gpus.split())
    assert targets(path) == set(kept.split())
    assert all(new in (old, 0) for old, new in zip(before, path.read_bytes(), strict=True))
    assert trim_tree(tmp_path, gpus.split()) == []


def test_a_library_that_links_at_run_time_keeps_the_ptx_that_it_could_link(tmp_path):
    path = library(tmp_path / "lib.so", ALL, source='const char *name(void) { return "libnvJitLink.so.13"; }')
    trim_tree(tmp_path, ["sm_90"])
    assert targets(path) == {"sm_90a", "compute_80", "compute_90a"}


def test_a_library_with_nothing_for_the_gpus_stays_whole_for_the_audit_to_name(tmp_path):
    path = library(tmp_path / "lib.so", "sm_80 sm_100")
    assert trim_tree(tmp_path, ["sm_90"]) == []
    assert targets(path) == {"sm_80", "sm_100"}


@pytest.mark.parametrize(
    ("section", "trimmed"), [("__nv_relfatbin", 1), (".cask_resource", 1), (".rodata", 0)]
)
def test_only_the_known_sections_are_trimmed(section, trimmed, tmp_path):
    path = library(tmp_path / "lib.so", "sm_80 sm_90", section=section)
    assert len(trim_tree(tmp_path, ["sm_90"])) == trimmed
    assert (FATBINS / "sm_90.fatbin").read_bytes()[16:] in path.read_bytes()


def test_a_trimmed_tree_leaves_its_original_alone_and_is_made_once(cache, tmp_path):
    original = make_tree(cache, "kernels", {"lib.so": library(tmp_path / "lib.so", ALL), "other.py": b"x"})
    before = listing(original.root)
    tree, changes = trimmed_tree(original, ["sm_90"], cache)
    assert listing(original.root) == before
    assert is_intact(original)
    assert [change["sha256"] for change in changes] == [sha256_file(tree.root / "lib.so")]
    inode = tree.folder.stat().st_ino
    assert trimmed_tree(original, ["sm_90"], cache) == (tree, changes)
    assert tree.folder.stat().st_ino == inode
    assert trimmed_tree(original, ["sm_80"], cache)[0] != tree
    assert trimmed_tree(plain := make_tree(cache, "plain", {"a.so": b"text"}), ["sm_90"], cache) == (
        plain,
        [],
    )


def test_hidden_damage_to_the_original_is_not_sealed_into_the_trimmed_tree(cache, tmp_path):
    original = make_tree(cache, "kernels", {"lib.so": library(tmp_path / "lib.so", ALL), "other.py": b"x"})
    (original.root / "other.py").write_bytes(b"y")
    os.utime(original.root / "other.py", (1, 1))
    with pytest.raises(BuildError, match=r"/other\.py has changed"):
        trimmed_tree(original, ["sm_90"], cache)


def test_a_trimmed_image_has_true_records_a_report_and_a_truthful_audit(warm_cache, tmp_path):
    code = library(tmp_path / "libk.so", "sm_80 sm_90").read_bytes()
    with running_index() as index:
        index.add(*(wheel(name, "1", files={f"{name}/libk.so": code}) for name in ("cut", "whole")))
        keys = {"dependencies": ["cut", "whole"], "index": [{"name": "local", "url": index.url}]}
        stack = Stack.open(define(tmp_path, trim_gpu_code=["cut"], **keys))
        [image] = stack.build(["squashfs"], tmp_path)
        with pytest.raises(InputError, match="Did you mean 'cut'"):
            Stack.open(define(tmp_path, "typo", trim_gpu_code=["cutt"], **keys)).build()
    root = open_image(image.path, warm_cache).root
    site = root / "opt/venv/lib/python3.12/site-packages"
    assert (targets(site / "cut/libk.so"), targets(site / "whole/libk.so")) == ({"sm_90"}, {"sm_80", "sm_90"})

    digest = hashlib.sha256((site / "cut/libk.so").read_bytes())
    record = {
        row[0]: row[1] for row in csv.reader((site / "cut-1.dist-info/RECORD").read_text().splitlines())
    }
    assert record["cut/libk.so"] == "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    change = {
        "path": f"/{site.relative_to(root)}/cut/libk.so",
        "original_sha256": hashlib.sha256(code).hexdigest(),
        "sha256": digest.hexdigest(),
    }
    assert json.loads((root / REPORT[1:]).read_text()) == {"cut": [change]}
    assert stack._image().builder().trimmed_files() == {"cut": [change]}

    assert Image.open(image.path).audit().errors == []
    on_another = Image.open(image.path).audit(gpus=["sm_80"])
    assert [(it.cause, it.file) for it in on_another] == [("no-kernel-image", change["path"])]
