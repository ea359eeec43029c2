"""How an image becomes a folder on a node, and how an image file outlives a rebuild."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from envkit.images.file import FileImage
from envkit.model.config import Config
from envkit.store import kinds
from envkit.store.cache import Cache
from envkit.store.frozen_images import BESIDE
from envkit.store.packing import FORMATS, pack
from envkit.store.pieces import piece_of
from envkit.store.prune import prune
from envkit.store.restored_trees import restore
from envkit.store.roots import emulated_root, link_root
from envkit.store.verify import verify
from tests.helpers import unavailable
from tests.helpers.images import listing, make_image, make_tree, noise
from tests.helpers.opening import open_image
from tests.helpers.tiny import flip, replace_bytes

FILES = {"lib/module.py": b"right", "lib/deep/data": b"data", "lib/link": "module.py", "empty": None}
every_form = pytest.mark.parametrize("form", ["stack", "emulated", "sif", "oci"])


def opener(form, cache, tmp_path):
    def image():
        return make_image(cache, make_tree(cache, "files", FILES))

    if form == "stack":
        return lambda: link_root(image().trees, cache)
    if form == "emulated":
        return lambda: emulated_root(link_root(image().trees, cache), "aarch64", cache)
    pack(image(), form, tmp_path / "image", cache)
    return lambda: open_image(tmp_path / "image", cache).root


@every_form
@pytest.mark.parametrize("clock", ["a", "m"])
def test_a_root_that_lost_its_old_files_is_made_again_beside_the_one_in_use(form, clock, cache, tmp_path):
    open_root = opener(form, cache, tmp_path)
    whole = listing(root := open_root())
    in_use = os.open(root, os.O_RDONLY)
    (root / "lib/deep/data").unlink()
    subprocess.run(["find", root.parent, "-type", "f", f"-{clock}time", "+10", "-delete"], check=True)
    assert listing(open_root()) == whole
    assert "lib" in os.listdir(in_use)
    os.close(in_use)


@every_form
def test_verify_undoes_an_edit_to_a_root(form, cache, tmp_path):
    open_root = opener(form, cache, tmp_path)
    whole = listing(root := open_root())
    (root / "lib/module.py").write_text("wrong")
    verify(cache)
    assert listing(open_root()) == whole


@every_form
def test_all_that_is_made_in_a_setgid_folder_has_its_group(form, tmp_path):
    group = 4321 if os.geteuid() == 0 else next(iter(set(os.getgroups()) - {os.getegid()}), None)
    os.chown(tmp_path, -1, group or unavailable("This user has only one group."))
    tmp_path.chmod(0o2775)
    opener(form, Cache(Config(cache_dir=tmp_path / "cache")), tmp_path)()
    assert {path.lstat().st_gid for path in tmp_path.rglob("*")} == {group}


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_tree_comes_back_from_its_piece_unless_that_is_damaged(compression, cache, tmp_path):
    sizes = (0, 1, 40_000, 40_001, 65_536, 131_072, 131_073, 1_200_000)
    files = {f"{size}.bin": noise(size, size) for size in sizes} | {"zeros": bytes(700_000), "same": b"data"}
    tree = make_tree(cache, "files", FILES | files | {"program": Path(shutil.which("true"))})
    assert not restore(tree, tmp_path / "root", cache)
    piece = piece_of(tree, cache, None, compression)
    assert restore(tree, tmp_path / "root", cache) and listing(tmp_path / "root") == listing(tree.root)
    replace_bytes(piece / "data", flip)
    assert not restore(tree, tmp_path / "other", cache)


def built(cache, path, text, format="sif"):
    pack(make_image(cache, make_tree(cache, "files", {"which": text})), format, path, cache)
    return FileImage(path, cache)


def which(image):
    with image.opened() as root:
        return (root / "which").read_bytes()


@pytest.mark.parametrize("format", ["sif", "squashfs"])
def test_a_file_is_mounted_and_not_unpacked(format, cache, tmp_path):
    with built(cache, tmp_path / "image", b"text", format).opened(mount=True) as root:
        if not os.path.ismount(root):
            unavailable("squashfuse cannot mount here")
        assert (root / "which").read_bytes() == b"text"
        prune(cache, max_size=0)
        # As a scheduler does to every process of a job, before the time limit.
        for server in subprocess.check_output(["pgrep", "-P", str(os.getpid()), "squashfuse"]).split():
            os.kill(int(server), signal.SIGTERM)
        assert listing(root)["opt/envkit/image.json"]
    assert not root.parent.exists() and not cache.path(kinds.ROOTS).exists()


def test_a_file_that_cannot_be_mounted_is_unpacked(cache, tmp_path, monkeypatch):
    (tmp_path / "squashfuse_ll").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with built(cache, tmp_path / "image", b"text").opened(mount=True) as root:
        assert (root / "which").read_bytes() == b"text" and not os.path.ismount(root)


def refuse_links(monkeypatch, refused):
    link = os.link

    def guarded(source, target):
        if refused(source, target):
            raise PermissionError
        link(source, target)

    monkeypatch.setattr(os, "link", guarded)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("links", ["anywhere", "not into the cache", "nowhere"])
def test_a_frozen_image_and_the_previous_one_outlive_a_rebuild(format, links, cache, tmp_path, monkeypatch):
    into_cache = f"{cache.path(kinds.IMAGES)}/"
    if links != "anywhere":
        refuse_links(monkeypatch, lambda _, target: links == "nowhere" or str(target).startswith(into_cache))
    path = tmp_path / "out/image"
    frozen = built(cache, path, b"first", format).frozen()
    for text in (b"second", b"third", b"third"):
        latest = built(cache, path, text, format)
    previous = FileImage(path.parent / ".previous/image", cache)
    assert [which(it) for it in (frozen, previous, latest)] == [b"first", b"second", b"third"]
    assert (path.parent / BESIDE).exists() == (links == "not into the cache" and format != "oci")
    prune(cache, max_size=0)
    assert sorted(os.listdir(path.parent)) == [".previous", "image"]
