import json
import logging
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import pytest

from envkit.formats.oci_layout import Layout
from envkit.model.config import Config
from envkit.store import pieces
from envkit.store.cache import Cache
from envkit.store.packing import FORMATS, pack, prepare
from envkit.support.errors import BuildError, InputError
from envkit.support.files import sha256_file
from tests.helpers.images import listing, make_image, make_tree, noise
from tests.helpers.opening import open_image

every_format = pytest.mark.parametrize("format", FORMATS)


def sample(cache, pin=b"1.0"):
    large = make_tree(cache, "large", {"lib/a.so": noise(700_000) * 3, "lib/b.py": b"b" * 900, "l": "lib"})
    return make_image(cache, large, make_tree(cache, "small", {"lib/version": pin}))


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@every_format
def test_cache_folder_umask_time_zone_and_cores_change_no_byte(format, cache, tmp_path):
    script = """
import os, pathlib, sys
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from tests.store.test_pack import Cache, Config, pack, sample
cache = Cache(Config(cache_dir=pathlib.Path(sys.argv[2])))
print(pack(sample(cache), sys.argv[1], cache.root / "other-name", cache))
"""
    env = os.environ | {"TZ": "Asia/Tokyo", "LC_ALL": "C", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, format, tmp_path / "other"]
    other = subprocess.check_output(command, env=env, umask=0o077, text=True).strip()
    assert pack(sample(cache), format, tmp_path / "image", cache) == other
    if format == "oci":
        assert json.loads((tmp_path / "image/index.json").read_text())["manifests"][0]["digest"] == other
    else:
        assert other == f"sha256:{sha256_file(tmp_path / 'image')}"


@every_format
def test_a_changed_pin_reads_no_other_tree_and_equals_a_cold_build(format, cache, tmp_path):
    before = pack(sample(cache), format, tmp_path / "image", cache)
    changed = sample(cache, b"2.0")
    (changed.trees[0].root / "lib/a.so").unlink()
    cold = Cache(Config(cache_dir=tmp_path / "cold"))
    expected = pack(sample(cold, b"2.0"), format, tmp_path / "cold-image", cold)
    assert pack(changed, format, tmp_path / "image", cache) == expected != before


@every_format
def test_prepared_trees_are_not_read_again(format, cache, tmp_path):
    image = sample(cache)
    prepare(image.trees[:1], format, cache)
    (image.trees[0].root / "lib/a.so").unlink()
    assert pack(image, format, tmp_path / "image", cache).startswith("sha256:")


@every_format
def test_an_image_in_place_is_left_alone_and_a_changed_one_is_rewritten(format, cache, tmp_path):
    path = tmp_path / "image"
    digest = pack(sample(cache), format, path, cache)
    inode = path.stat().st_ino
    assert pack(sample(cache), format, path, cache) == digest
    assert path.stat().st_ino == inode
    file = path / "index.json" if format == "oci" else path
    whole = file.read_bytes()
    file.write_bytes(b"changed")
    assert pack(sample(cache), format, path, cache) == digest
    assert file.read_bytes() == whole


@pytest.mark.parametrize("damage", [flip_a_byte, os.unlink])
@pytest.mark.parametrize(
    ("format", "kind", "name"),
    [
        ("sif", "pieces", "data"),
        ("sif", "pieces", "index"),
        ("oci", "layers", "blob"),
        ("oci", "layers", "layer.json"),
    ],
)
def test_damaged_compressed_data_is_made_again(format, kind, name, damage, cache, tmp_path):
    digest = pack(sample(cache), format, tmp_path / "first", cache)
    expected = listing(tmp_path / "first")
    for path in (cache.root / kind).glob(f"*/{name}"):
        damage(path)
    assert pack(sample(cache), format, tmp_path / "second", cache) == digest
    assert listing(tmp_path / "second") == expected


@every_format
@pytest.mark.parametrize("damage", [flip_a_byte, os.unlink])
def test_a_damaged_tree_is_named_and_removed_and_the_old_image_stays(format, damage, cache, tmp_path):
    out = tmp_path / "out"
    pack(sample(cache), format, out / "image", cache)
    before, image = listing(out), sample(cache, b"2.0")
    damage(image.trees[1].root / "lib/version")
    with pytest.raises(BuildError, match="small were damaged: /lib/version"):
        pack(image, format, out / "image", cache)
    assert not image.trees[1].folder.exists()
    assert listing(out) == before


@every_format
def test_a_folder_of_the_users_is_never_replaced(format, cache, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="Will not replace"):
        pack(sample(cache), format, tmp_path / "mine", cache)
    assert (tmp_path / "mine/thesis.tex").read_text() == "years of work"


def test_neighbours_share_a_layer_and_a_changed_pin_leaves_the_others(cache, tmp_path, caplog):
    def layers(pin):
        trees = [make_tree(cache, name, {f"lib/{name}": b"x"}, layer="base") for name in "ab"]
        pack(make_image(cache, *trees, make_tree(cache, "c", {"c": pin})), "oci", tmp_path / "image", cache)
        layout = Layout(tmp_path / "image")
        return [layer.digest for layer in layout.manifest(layout.image()).layers]

    caplog.set_level(logging.INFO)
    assert [old == new for old, new in zip(layers(b"1"), layers(b"2"), strict=True)] == [True, False, True]
    assert "Compressed 1 of 3 layers" in caplog.text


@pytest.mark.parametrize("format", ["oci", "sif"])
def test_a_large_file_is_streamed(format, cache, tmp_path):
    image = make_image(cache, make_tree(cache, "large", {"large": noise(1 << 20) * 128}))
    tracemalloc.start()
    try:
        pack(image, format, tmp_path / "image", cache)
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@every_format
def test_a_killed_run_spares_the_old_image_and_the_next_one_clears_up(format, cache, tmp_path):
    script = """
import os, pathlib, sys
from tests.store.test_pack import Cache, Config, pack, sample
cache, image = Cache(Config(cache_dir=pathlib.Path(sys.argv[2]))), pathlib.Path(sys.argv[3])
def die_with_a_half_written_image(event, _):
    if event in ("open", "os.rename") and any(image.parent.glob(".*.partial")):
        os._exit(9)
sys.addaudithook(die_with_a_half_written_image)
pack(sample(cache, b"2.0"), sys.argv[1], image, cache)
"""
    path = tmp_path / "out/image"
    pack(sample(cache), format, path, cache)
    before = listing(path.parent)
    command = [sys.executable, "-c", script, format, cache.config.cache_dir, path]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}).returncode == 9
    assert before.items() < listing(path.parent).items()
    pack(sample(cache, b"2.0"), format, path, cache)
    assert sorted(path.parent.iterdir()) == [path.with_name(".previous"), path]


def test_a_large_piece_lies_on_whole_disk_blocks_so_that_it_can_be_shared(cache, tmp_path):
    trees = [
        make_tree(cache, str(size), {str(size): noise(size, size)}) for size in (77, 1_200_001, 1_300_001)
    ]
    pack(make_image(cache, *trees), "sif", tmp_path / "image", cache)
    image = (tmp_path / "image").read_bytes()
    for tree in trees[1:]:
        assert image.index((pieces.piece_of(tree, cache) / "data").read_bytes()) % 4096 == 0
    assert listing(trees[2].root).items() <= listing(open_image(tmp_path / "image", cache).root).items()


def test_a_cache_on_another_file_system_gives_the_same_file(cache, tmp_path):
    """Linux does not copy between two kinds of file system, so the bytes then go through envkit."""
    digest = pack(sample(cache), "sif", tmp_path / "image", cache)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert pack(sample(cache), "sif", path := Path(folder, "image"), cache) == digest
        assert f"sha256:{sha256_file(path)}" == digest
