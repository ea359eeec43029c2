import subprocess
import tarfile

import pytest

from envkit.formats.image_files import image_kind, read_image_file
from envkit.formats.oci_layers import apply_layers
from envkit.formats.oci_layout import Layout
from envkit.in_image.common.layout import EPOCH, IMAGE_INFO
from envkit.in_image.root.oci_writer import canonical
from envkit.store import kinds
from envkit.store.packing import FORMATS, pack
from envkit.support.errors import InputError
from tests.helpers import require
from tests.helpers.images import file_entry, foreign_layout, listing, make_image, make_tree, noise, tar_layer
from tests.helpers.opening import open_image

every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture
def image(cache):
    files = {"lib/big": noise(1_500_000), "lib/\u00e9" + "x" * 200: b"long", "link": "/lib/big", "none": b""}
    return make_image(cache, make_tree(cache, "files", files))


def info_layer(cache, cpu="x86_64", **changes):
    return tar_layer((IMAGE_INFO, canonical(make_image(cache, cpu=cpu).info.plain() | changes)))


@every_format
def test_a_packed_image_opens_with_its_files_and_times_and_only_once(format, image, cache, tmp_path):
    pack(image, format, tmp_path / "image", cache)
    opened = open_image(str(tmp_path / "image"), cache)
    assert opened.info == image.info
    assert listing(image.trees[0].root).items() <= listing(opened.root).items()
    assert (opened.root / "lib/big").stat().st_mtime == EPOCH
    inode = (opened.root / "lib/big").stat().st_ino
    moved = (tmp_path / "image").rename(tmp_path / "moved")
    assert (open_image(str(moved), cache).root / "lib/big").stat().st_ino == inode
    assert open_image(str(opened.root), cache) == opened


@every_format
def test_one_file_is_read_without_the_rest(format, image, cache, tmp_path):
    pack(image, format, path := tmp_path / "image", cache)
    big = max(path.glob("blobs/*/*"), key=lambda it: it.stat().st_size) if format == "oci" else path
    with big.open("r+b") as stream:
        stream.seek(700_000)
        stream.write(b"damage")
    assert read_image_file(path, IMAGE_INFO) == canonical(image.info.plain())


@every_format
def test_a_cut_image_is_called_damaged_and_leaves_nothing(format, image, cache, tmp_path):
    pack(image, format, path := tmp_path / "image", cache)
    big = max(path.glob("blobs/*/*"), key=lambda it: it.stat().st_size) if format == "oci" else path
    big.write_bytes(big.read_bytes()[:700_000])
    with pytest.raises(InputError, match="damaged"):
        open_image(str(path), cache)
    assert not list(cache.folder(kinds.ROOTS).iterdir())


@every_format
def test_the_wrong_platform_is_refused(format, cache, tmp_path):
    pack(make_image(cache, cpu="aarch64"), format, tmp_path / "image", cache)
    assert open_image(str(tmp_path / "image"), cache).info.platform == "aarch64"
    with pytest.raises(InputError, match="aarch64"):
        open_image(str(tmp_path / "image"), cache, "amd64")


def test_a_sif_that_apptainer_built_opens(image, cache, tmp_path):
    pack(image, "oci", tmp_path / "image", cache)
    command = [require("apptainer"), "-q", "build", "--disable-cache", "made.sif", "oci:image"]
    subprocess.run(command, cwd=tmp_path, check=True)
    opened = open_image(str(tmp_path / "made.sif"), cache)
    assert listing(image.trees[0].root).items() <= listing(opened.root).items()


def test_an_index_gives_the_platform_asked_for(cache, tmp_path):
    layout = foreign_layout(
        tmp_path / "both", {cpu: [info_layer(cache, cpu)] for cpu in ("x86_64", "aarch64")}
    )
    for cpu in ("x86_64", "aarch64"):
        assert open_image(str(layout), cache, cpu).info.platform == cpu


def test_whiteouts_hard_links_and_every_compression_are_applied(tmp_path):
    layers = [
        tar_layer(
            ("./a/old", b"1"), ("a/sub/old", b"1"), ("b", b"2"), ("usr/lib/", None), ("lib", "usr/lib")
        ),
        tar_layer(("a/sub/new", b"3"), ("a/.wh..wh..opq", b""), ("hard", (tarfile.LNKTYPE, "b"))),
        tar_layer(
            (".wh.b", b""), ("lib/x", b"4"), ("c", b"5"), (".wh.c", b""), ("null", (tarfile.CHRTYPE, ""))
        ),
    ]
    layout = Layout(foreign_layout(tmp_path / "layout", {"x86_64": layers}))
    apply_layers(map(layout.chunks, layout.manifest(layout.image()).layers), tmp_path / "root")
    files = {"a/sub/new": b"3", "hard": b"2", "usr/lib/x": b"4", "c": b"5"}
    others = {"a": None, "a/sub": None, "usr": None, "usr/lib": None, "lib": "usr/lib"}
    assert listing(tmp_path / "root") == others | {name: file_entry(data) for name, data in files.items()}


def test_links_in_a_layer_never_lead_to_the_host(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    layer = tar_layer(("abs", str(outside)), ("abs/a", b"a"), ("up", "../outside"), ("up/b", b"b"))
    apply_layers([[layer]], tmp_path / "root")
    assert not list(outside.iterdir())
    assert (tmp_path / "root/outside/b").read_bytes() == b"b"


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (tar_layer(("../escaped", b"x")), "leads out"),
        (tar_layer(("hard", (tarfile.LNKTYPE, "/not/in/the/image"))), "hard link"),
        (tar_layer(("loop", "loop"), ("loop/x", b"x")), "loop"),
        (tar_layer(("d/" * 300 + "x", b"x")), "at most 256"),
        (tar_layer(("cut", b"x" * 5000))[:2000], "not a tar"),
        (b"\x1f\x8b not gzip", "not a tar"),
    ],
    ids=["parent", "hard link", "loop", "deep", "cut", "not gzip"],
)
def test_a_bad_layer_is_refused_and_writes_nothing(layer, message, tmp_path):
    with pytest.raises(InputError, match=message):
        apply_layers([[layer]], tmp_path / "root")
    assert not list(tmp_path.iterdir())


def test_foreign_and_newer_images_get_clear_errors(cache, tmp_path):
    cases = {
        "not an image that envkit built": [info_layer(cache), tar_layer(("opt/.wh.envkit", b""))],
        "newer than this envkit": [info_layer(cache, format=99)],
        "not a JSON object": [tar_layer((IMAGE_INFO, b"\xff["))],
    }
    for number, (message, layers) in enumerate(cases.items()):
        with pytest.raises(InputError, match=message):
            open_image(str(foreign_layout(tmp_path / str(number), {"x86_64": layers})), cache)


def test_only_images_are_taken_for_images(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mamba").mkdir()
    (tmp_path / "stack.toml").write_text('python = "3.12"')
    (tmp_path / "page.sif").write_text("<html>")
    assert image_kind("mamba") is image_kind("stack.toml") is None
    for reference, message in {"page.sif": "not a SIF", "no.sif": "not exist", "./mamba": "no /opt"}.items():
        with pytest.raises(InputError, match=message):
            open_image(reference, cache)
