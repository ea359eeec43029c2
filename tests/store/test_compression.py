"""gzip is the default, zstd is a choice, and the runtimes that clusters have start the default."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from envkit.formats import sif
from envkit.formats.convert import recompress_sif, sif_from_layers
from envkit.formats.image_files import image_compression
from envkit.formats.oci_layout import Layout
from envkit.formats.tree import Tree
from envkit.model.manifests import ImageConfig
from envkit.store import pieces
from envkit.store.packing import pack, parse_compression
from envkit.support.errors import InputError
from envkit.support.files import sha256_file, sha256_json
from tests.helpers import engines, envkit, envkit_json, require, unavailable
from tests.helpers.hello import hello_image
from tests.helpers.images import listing, make_image, make_tree, noise, shell_tree
from tests.helpers.opening import open_image

RUNTIMES = {
    "1.4.5": None,
    "1.3.6": "/opt/apptainer-1.3/bin/apptainer",
    "3.9.5": "/opt/singularityce/bin/singularity",
}


def start(version, *arguments):
    """Runs Apptainer or SingularityCE of that version."""
    program = Path(RUNTIMES[version] or require("apptainer"))
    if not program.exists():
        unavailable(f"{program} is not installed: see .ci/run")
    assert not RUNTIMES[version] or version in subprocess.check_output([program, "--version"], text=True)
    with engines.apptainer() as settings:
        if program.name == "singularity":
            settings = {name.replace("APPTAINER", "SINGULARITY"): value for name, value in settings.items()}
        env = os.environ | settings | {"PATH": f"{program.parent}:{os.environ['PATH']}"}
        return subprocess.run([program, *arguments], env=env, capture_output=True, text=True)


@pytest.mark.parametrize("version", RUNTIMES)
def test_the_default_sif_runs_under(version):
    code = "import hello_cuda, os, sys; print(sys.prefix, os.environ['CUDA_HOME'])"
    done = start(version, "exec", hello_image("sif"), "python", "-c", code)
    assert done.stdout == "/opt/venv /usr/local/cuda\n", done.stderr


def test_an_old_runtime_refuses_zstd_and_runs_the_recompressed_file(cache, tmp_path):
    image = make_image(cache, shell_tree(cache), command=("bash", "-c", "echo started"))
    pack(image, "sif", tmp_path / "zstd.sif", cache, "zstd")
    assert "unknown compression algorithm" in start("1.3.6", "run", tmp_path / "zstd.sif").stderr
    recompress_sif(tmp_path / "zstd.sif", tmp_path / "gzip.sif", "gzip")
    assert start("1.3.6", "run", tmp_path / "gzip.sif").stdout == "started\n"


def sample(cache):
    files = {"dense": noise(700_000), "copy": noise(700_000), "text": b"text " * 200_000, "small": b"small"}
    return make_image(cache, make_tree(cache, "files", files))


@pytest.mark.parametrize("format", ["sif", "squashfs"])
def test_each_compression_gives_the_same_files_and_replaces_the_other(format, cache, tmp_path):
    path, found = tmp_path / "image", []
    for choice, name in (((), "gzip"), (("zstd",), "zstd"), (("gzip",), "gzip")):
        digest = pack(sample(cache), format, path, cache, *choice)
        assert image_compression(path) == name
        found.append((digest, listing(open_image(path, cache).root)))
    assert found[0] == found[2]
    assert found[0][0] != found[1][0]
    assert found[0][1] == found[1][1]


def test_a_sif_from_layers_is_gzip_unless_asked(cache, tmp_path):
    pack(image := sample(cache), "oci", tmp_path / "oci", cache)
    assert image_compression(tmp_path / "oci") == "gzip"
    layout = Layout(tmp_path / "oci")
    manifest = layout.manifest(layout.image())
    config = ImageConfig.parse(layout.read(manifest.config), "")
    for choice, name in (((), "gzip"), (("zstd",), "zstd")):
        layers = map(layout.chunks, manifest.layers)
        sif_from_layers(layers, config, image.info.platform, tmp_path / name, "", *choice)
        assert image_compression(tmp_path / name) == name


def test_recompressing_keeps_the_files_their_sharing_and_the_labels(cache, tmp_path):
    pack(image := sample(cache), "sif", old := tmp_path / "old", cache, "zstd")
    assert recompress_sif(old, new := tmp_path / "new", "gzip") == f"sha256:{sha256_file(new)}"
    assert listing(open_image(new, cache).root) == listing(open_image(old, cache).root)
    assert new.stat().st_size < 1_000_000
    assert json.loads(sif.read_inspection(new))["data"]["attributes"]["labels"] == image.info.labels


def test_zstd_pieces_keep_the_keys_of_the_first_release():
    import zstandard

    settings = (512 << 10, 128 << 10, 3, 6, False, zstandard.ZSTD_VERSION)
    assert pieces.piece_key(Tree("", "", Path("key")), "zstd") == sha256_json([1, settings, "key"])


def test_the_option_takes_any_letter_case_and_names_a_near_miss(caplog):
    assert [parse_compression(text, ["sif"]) for text in (None, " ZSTD", "Gzip")] == ["gzip", "zstd", "gzip"]
    with pytest.raises(InputError, match="Did you mean 'zstd'"):
        parse_compression("zst", ["sif"])
    assert not caplog.text
    parse_compression("zstd", ["oci"])
    assert "layers are always gzip" in caplog.text


def test_build_reports_each_images_compression(tmp_path):
    def built(*options):
        images = envkit_json("build", "hello-cuda-slim", "--out", tmp_path, *options)["images"]
        return [image["compression"] for image in images]

    assert built("--format=sif") == ["gzip"]
    assert built("--format=sif,oci", "--compression=zstd") == ["zstd", "gzip"]
    assert (
        "Unknown compression 'xz'" in envkit("build", "hello-cuda-slim", "--compression=xz", status=2).stderr
    )
