"""`envkit verify`, on images of the tiny stack that another user's cache built."""

import json
import shutil
import subprocess
import zipfile
from dataclasses import replace

import pytest

from envkit.builder.builder import Builder
from envkit.builder.reproduce import RELEASE_LABEL, verify_image
from envkit.formats import sif
from envkit.formats.convert import sif_from_layout
from envkit.formats.oci_layout import Layout
from envkit.formats.squashfs.read import reading
from envkit.in_image.common.layout import IMAGE_INFO, IMAGE_LOCK
from envkit.model.platforms import host_cpu
from envkit.store.packing import pack
from envkit.support.files import sha256_file
from tests.helpers import envkit, require
from tests.helpers.images import make_tree
from tests.helpers.tiny import flip, locked

PYTHON = "/opt/python/bin/python3.12"


@pytest.fixture(scope="module")
def author(first):
    return first.clone()


@pytest.fixture(scope="module")
def image(author):
    return Builder(locked(author.lock), host_cpu(), author.cache).use_image(lambda image: image)


@pytest.fixture(scope="module")
def site(first):
    """Has the downloads, but no compiled wheel."""
    return first.clone(only=("blobs", "trees", "layers"))


def packed(image, author, path, changed=None, compression="gzip"):
    """The suffix of `path` is the format. `changed` maps paths to the bytes that replace theirs."""
    extra = [make_tree(author.cache, "changed", changed)] if changed else []
    pack(replace(image, trees=(*image.trees, *extra)), path.suffix[1:], path, author.cache, compression)
    return path


def verify(path, site):
    return verify_image(path, site.cache, sources=site.lock.parent)


def test_the_command_passes_another_caches_image_and_names_a_changed_byte(image, author, site, tmp_path):
    path = packed(image, author, tmp_path / "image.sif")
    result = site.json("verify", path)
    assert (result["reproduced"], result["differences"]) == (True, [])

    start = sif.root_partition(path).start
    with reading(path, start) as reader:
        position = start + reader.find(PYTHON).content.start + 1000
    with path.open("r+b") as stream:
        byte = stream.read(position + 1)[-1]
        stream.seek(position)
        stream.write(bytes([byte ^ 1]))
    assert f"  {PYTHON}  (python)\n" in site.envkit("verify", path, status=1).stdout


@pytest.mark.parametrize(("name", "compression"), [("a.oci", "gzip"), ("a.squashfs", "zstd")])
def test_each_format_passes_and_a_repacked_one_has_its_changes_named(
    name, compression, image, author, site, tmp_path
):
    assert verify(packed(image, author, tmp_path / name, None, compression), site).reason == "identical"
    [module] = (
        it.path for tree in image.trees if tree.name == "tiny" for it in tree.entries() if ".so" in it.path
    )
    verdict = verify(
        packed(image, author, tmp_path / name, {module: b"other", "opt/new": b""}, compression), site
    )
    assert (verdict.reproduced, verdict.differences) == (False, ["/opt/new", f"/{module}"])
    assert verdict.packages == {f"/{module}": "tiny"}


def test_a_wheel_in_the_cache_is_not_trusted(first, site, tmp_path):
    """The user's cache holds a wheel with an extra file, as a shared cache could have supplied it."""
    user = first.clone(without=("assembled",))
    [wheel] = user.root.glob("wheels/*/*.whl")
    shutil.copy(wheel, altered := tmp_path / wheel.name)
    with zipfile.ZipFile(altered, "a") as archive:
        archive.writestr("extra.txt", "not from the source")
    record = json.loads((wheel.parent / "record.json").read_text()) | {"sha256": sha256_file(altered)}
    for path, data in (
        (wheel, altered.read_bytes()),
        (wheel.parent / "record.json", json.dumps(record).encode()),
    ):
        path.unlink()
        path.write_bytes(data)
    built = user.build()
    assert built["compiled"] == []
    verdict = verify(user.out / f"tiny-{host_cpu()}.oci", user)
    assert "/opt/venv/lib/python3.12/site-packages/extra.txt" in verdict.differences


def test_a_compile_for_verify_is_not_called_a_recompile(first, image, author, tmp_path):
    said = first.clone().envkit("verify", packed(image, author, tmp_path / "image.sif")).stderr
    assert "Compiling " in said
    assert "Recompiling" not in said


@pytest.mark.slow
def test_a_pulled_sif_and_a_signed_one_pass_and_a_changed_header_does_not(image, author, site, tmp_path):
    sif_from_layout(Layout(packed(image, author, tmp_path / "a.oci")), host_cpu(), tmp_path / "pulled.sif")
    assert verify(tmp_path / "pulled.sif", site).reason == "converted"

    path = packed(image, author, tmp_path / "a.sif")
    whole = path.read_bytes()
    key = tmp_path / "key.pem"
    subprocess.run([require("openssl"), "genpkey", "-algorithm", "ed25519", "-out", key], check=True)
    subprocess.run([require("apptainer"), "sign", "--key", key, path], check=True)
    assert verify(path, site).reason == "signed"

    path.write_bytes(whole.replace(b"run-singularity", b"run-elsewhere  ", 1))
    verdict = verify(path, site)
    assert (verdict.reproduced, verdict.reason, verdict.differences) == (False, "packaging", [])


def test_it_says_when_only_the_release_differs(image, author, site, tmp_path):
    info = image.info.model_copy(update={"labels": image.info.labels | {RELEASE_LABEL: "0.0.1"}})
    changed = {IMAGE_INFO: info.model_dump_json().encode()}
    verdict = verify(packed(replace(image, info=info), author, tmp_path / "a.sif", changed), site)
    assert (verdict.reproduced, verdict.reason) == (False, "release")
    assert "envkit 0.0.1 built it" in verdict.message


def test_it_says_when_a_local_source_is_missing(image, author, first, tmp_path):
    path = packed(image, author, tmp_path / "a.sif")
    verdict = verify_image(path, first.clone(only=("trees",)).cache, sources=tmp_path)
    assert (verdict.reproduced, verdict.reason, verdict.missing_sources) == (
        False,
        "missing-source",
        ["tiny"],
    )


def test_a_damaged_blob_or_lock_is_named(image, author, site, tmp_path):
    shutil.copytree(packed(image, author, tmp_path / "a.oci"), copy := tmp_path / "copy.oci")
    blob = max(copy.glob("blobs/sha256/*"), key=lambda path: path.stat().st_size)
    blob.write_bytes(flip(blob.read_bytes()))
    assert verify(copy, site).differences == [str(blob.relative_to(copy))]
    path = packed(image, author, tmp_path / "a.sif", {IMAGE_LOCK: b"no lock"})
    assert verify(path, site).differences == [IMAGE_LOCK]


def test_a_stack_is_refused():
    assert "only a built image" in envkit("verify", "hello-cuda-slim", status=2).stderr
