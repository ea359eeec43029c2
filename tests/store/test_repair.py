"""A root folder that a purge or a user has changed is whole again at its next use."""

import os
import shutil

import pytest

from envkit.in_image.common.layout import IMAGE_INFO
from envkit.store import whole_folders
from envkit.store.packing import pack
from envkit.store.roots import emulated_root, link_root
from envkit.store.unpacked_images import unpack_built
from envkit.support.errors import BuildError
from tests.helpers.images import listing, make_image, make_tree

FILES = {"lib/module.py": b"right", "lib/deep/data": b"data", "lib/link": "module.py", "empty": None}


def replace_file(root):
    (root / "lib/module.py").unlink()
    (root / "lib/module.py").write_text("wrong")


def repoint_link(root):
    (root / "lib/link").unlink()
    (root / "lib/link").symlink_to("deep/data")


def folder_to_link(root):
    (root / "lib/deep").rename(outside := root.parents[3] / "outside")
    (root / "lib/deep").symlink_to(outside)


DAMAGE = {
    "purged file": lambda root: (root / "lib/deep/data").unlink(),
    "purged image.json": lambda root: (root / IMAGE_INFO[1:]).unlink(),
    "purged folders": lambda root: [shutil.rmtree(root / name) for name in ("lib", "empty")],
    "added file": lambda root: (root / "lib/sitecustomize.py").write_text("added"),
    "added folder": lambda root: (root / "lib/added/more").mkdir(parents=True),
    "replaced file": replace_file,
    "repointed link": repoint_link,
    "folder made a link": folder_to_link,
}


def opener(form, cache, tmp_path):
    image = make_image(cache, make_tree(cache, "files", FILES))

    def linked():
        cache.checked.clear()
        return link_root(image.trees, cache)

    if form == "stack":
        return linked
    if form == "emulated":
        return lambda: emulated_root(linked(), "aarch64", cache)
    pack(image, form, tmp_path / "image", cache)
    return lambda: unpack_built(tmp_path / "image", cache).root


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("form", ["stack", "emulated", "sif", "oci"])
def test_a_damaged_root_is_repaired_in_place(form, damage, cache, tmp_path, caplog):
    open_root = opener(form, cache, tmp_path)
    root = open_root()
    whole, inode = listing(root), root.stat().st_ino
    DAMAGE[damage](root)
    assert listing(open_root()) == whole
    assert (root.stat().st_ino, "were repaired" in caplog.text) == (inode, True)
    caplog.clear()
    assert (open_root(), caplog.text) == (root, "")
    assert not list(root.parent.glob(".*"))


@pytest.mark.parametrize("edit", [lambda path: path.write_text("wrong"), lambda path: os.chmod(path, 0o755)])
def test_a_file_edited_where_it_lies_is_restored_or_its_tree_is_discarded(edit, cache, tmp_path):
    open_file, open_stack = opener("sif", cache, tmp_path), opener("stack", cache, tmp_path)
    whole = listing(open_file())
    for root in (open_file(), open_stack()):
        edit(root / "lib/module.py")
    assert listing(open_file()) == whole
    with pytest.raises(BuildError, match="files were damaged"):
        open_stack()


def test_a_root_with_no_fingerprint_is_compared_with_its_image(cache, tmp_path, caplog):
    open_root = opener("sif", cache, tmp_path)
    whole = listing(root := open_root())
    shutil.rmtree(cache.root / whole_folders.KIND)
    assert (open_root(), caplog.text) == (root, "")
    shutil.rmtree(cache.root / whole_folders.KIND)
    replace_file(root)
    assert listing(open_root()) == whole
