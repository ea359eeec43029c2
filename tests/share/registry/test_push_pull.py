import json
import os
import subprocess

import pytest

from envkit import Image
from envkit.formats.image_files import read_image_file, read_image_info
from envkit.formats.oci_layers import apply_layers
from envkit.model.config import Config
from envkit.model.platforms import CPUS
from envkit.net.registry.client import connect
from envkit.net.registry.images import resolve_image
from envkit.share.pull import pull
from envkit.store.cache import Cache
from envkit.store.packing import pack
from envkit.support.errors import FetchError, InputError
from envkit.support.files import sha256_file
from tests.helpers import engines, envkit, envkit_json, free_port, require
from tests.helpers.images import (
    file_entry,
    foreign_layout,
    listing,
    make_image,
    make_tree,
    noise,
    shell_tree,
    tar_layer,
)
from tests.helpers.opening import open_image
from tests.helpers.registry import BASIC, PASSWORD, USER, log_in, proxy, running_registry


def push(image, reference, cache, **options):
    return Image.open(image, cache=cache).push(reference, **options)


@pytest.fixture
def built(cache, tmp_path):
    def build(format, cpu=None, pin=b"1", shell=False):
        large = shell_tree(cache) if shell else make_tree(cache, "large", {"large": noise(600_000)})
        image = make_image(cache, large, make_tree(cache, "pin", {"pin": pin}), cpu=cpu, env={"SAY": "hello"})
        pack(image, format, path := tmp_path / f"{format}-{cpu}", cache)
        return str(path)

    return build


@pytest.fixture
def ref(registry, name):
    return f"{registry.host}/{name}:v1"


def output(*argv, env):
    return subprocess.check_output(argv, env=os.environ | env, text=True)


@pytest.mark.parametrize(
    ("format", "pushed_as"), [("oci", None), ("sif", None), ("squashfs", None), ("oci", "sif")]
)
def test_what_is_pushed_is_pulled_as_a_sif_with_the_same_files(
    format, pushed_as, built, ref, cache, tmp_path
):
    pushed = push(source := built(format), ref, cache, format=pushed_as)
    pulled = pull(pushed.reference, tmp_path / "out", cache)
    assert pulled.digest == pushed.digest
    assert list((tmp_path / "out").iterdir()) == [pulled.path]
    assert pulled.file_digest == f"sha256:{sha256_file(pulled.path)}"
    there, back = (open_image(str(path), cache) for path in (source, pulled.path))
    assert listing(there.root).items() <= listing(back.root).items()
    inode = pulled.path.stat().st_ino
    assert pull(pushed.reference, tmp_path / "out", cache).path.stat().st_ino == inode


def test_the_commands_print_the_digest_that_build_gave(built, ref, tmp_path):
    pushed = envkit_json("push", built("oci"), ref)
    assert (
        pushed["digest"]
        == json.loads((tmp_path / "oci-None/index.json").read_text())["manifests"][0]["digest"]
    )
    pulled = envkit_json("pull", ref, "--out", tmp_path / "new folder")
    assert pulled["digest"] == pushed["digest"]
    assert os.path.isfile(pulled["path"])


def test_after_one_changed_pin_only_its_layer_and_the_config_travel(built, ref, cache):
    assert len(push(built("oci"), ref, cache).uploaded) == 4
    again = push(built("oci", pin=b"2"), ref, cache)
    assert (len(again.uploaded), len(again.skipped)) == (2, 2)
    assert again.uploaded_bytes < 2000


@pytest.mark.parametrize("format", ["oci", "sif"])
def test_one_tag_gathers_both_cpus_in_either_order(format, built, ref, cache, tmp_path):
    forward = [push(built(format, cpu), ref, cache).digest for cpu in CPUS]
    backward = [push(built(format, cpu), ref + "b", cache).digest for cpu in reversed(CPUS)]
    assert forward[-1] == backward[-1] == push(built(format, "x86_64"), ref, cache).digest
    for cpu in CPUS:
        assert read_image_info(pull(ref, tmp_path, cache, platform=cpu).path).platform == cpu
        if format == "sif":
            assert read_image_info(pull(f"{ref}-{cpu}", tmp_path, cache).path).platform == cpu
    assert push(built(format, "x86_64"), ref, cache, replace=True).digest == backward[0]
    with pytest.raises(InputError, match="no Linux image for aarch64"):
        pull(ref, tmp_path, cache, platform="aarch64")


def test_a_tag_loses_its_other_cpu_only_with_replace(built, ref, cache):
    before = push(built("oci", "aarch64"), ref, cache).digest
    with pytest.raises(InputError, match="would lose its aarch64 image"):
        push(built("sif", "x86_64"), ref, cache)
    assert connect(ref).get_manifest("v1").descriptor.digest == before
    pushed = push(built("sif", "x86_64"), ref, cache, replace=True)
    assert pushed.digest == pushed.images[0].digest


@pytest.mark.parametrize("format", ["oci", "sif"])
@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_pull_after_one_changed_pin_fetches_little(
    format, serves_ranges, registry, name, ref, cache, tmp_path
):
    large, sizes = make_tree(cache, "large", {"large": noise(12_000_000)}), []

    def counting(exchange):
        answer = exchange.ask_registry(Authorization=BASIC, **({} if serves_ranges else {"Range": None}))
        sizes.append(len(answer[2]))
        exchange.answer(*answer)

    with proxy(registry, counting) as host:
        for pin in (b"1", noise(5000)):
            image = make_image(cache, make_tree(cache, "pin", {"pin": pin}), large)
            digest = pack(image, format, tmp_path / "built", cache)
            push(str(tmp_path / "built"), f"{ref}{len(pin)}", cache)
            sizes.clear()
            pulled = pull(f"{host}/{name}:v1{len(pin)}", tmp_path / "out", cache)
    assert (sum(sizes) < 1_500_000) == (serves_ranges or format == "oci")
    fresh = pull(f"{ref}5000", tmp_path / "fresh", Cache(Config(cache_dir=tmp_path / "other")))
    assert pulled.path.read_bytes() == fresh.path.read_bytes()
    assert format == "oci" or pulled.file_digest == digest


def test_a_pulled_sif_has_no_byte_of_a_file_that_a_later_layer_deleted_or_replaced(ref, cache, tmp_path):
    # Noise is stored as it is, so the file's bytes can be searched for.
    small, large, old, kept = (noise(size, str(size)) for size in (900, 300_000, 800, 700))
    lower = tar_layer(("a", kept), ("token", small), ("weights", large), ("b", old), ("c", large[::-1]))
    upper = tar_layer((".wh.token", b""), (".wh.weights", b""), ("b", b"new"))
    push(str(foreign_layout(tmp_path / "layout", {"x86_64": [lower, upper]}, {})), ref, cache)
    path = pull(ref, tmp_path, cache).path
    assert [part[:64] in path.read_bytes() for part in (small, large, large[-64:], old)] == [False] * 4
    files = {name: read_image_file(path, f"/{name}") for name in "abc"}
    assert files == {"a": kept, "b": b"new", "c": large[::-1]}


def test_a_pull_replaces_only_an_image_of_its_own_repository(built, registry, cache, tmp_path):
    ours, theirs = (f"{registry.host}/{team}/train:1" for team in ("ours", "theirs"))
    push(built("oci"), ours, cache)
    push(built("oci", pin=b"2"), theirs, cache)
    first, second = (pull(name, tmp_path / "out", cache) for name in (ours, theirs))
    assert first.file_digest == f"sha256:{sha256_file(first.path)}" and "theirs-train-1" in second.path.name
    push(built("oci", pin=b"3"), ours, cache)
    assert pull(ours, tmp_path / "out", cache).path == first.path
    first.path.unlink()
    first.path.write_text("the user's own")
    with pytest.raises(InputError, match="Will not replace"):
        pull(ours, tmp_path / "out", cache)


def test_apptainers_login_goes_only_to_a_registry_that_the_user_typed(
    built, ref, cache, tmp_path, monkeypatch
):
    env = log_in(tmp_path, "another.test")
    for key, value in (
        env | {"APPTAINER_DOCKER_USERNAME": USER, "APPTAINER_DOCKER_PASSWORD": PASSWORD}
    ).items():
        monkeypatch.setenv(key, value)
    assert push(built("oci"), ref, cache).digest == pull(ref, tmp_path, cache).digest
    with pytest.raises(FetchError, match="wants a login"):
        connect(ref).get_manifest("v1")


def test_stock_apptainer_and_podman_fetch_and_run_what_was_pushed(built, ref, cache, tmp_path):
    for cpu in CPUS:
        push(built("oci", cpu, shell=True), ref, cache)
    push(built("sif", shell=True), f"oras://{ref}-sif", cache)
    say = ["bash", "-c", "echo $SAY $(</pin)"]
    with engines.apptainer() as env:
        env |= {"APPTAINER_DOCKER_USERNAME": USER, "APPTAINER_DOCKER_PASSWORD": PASSWORD}
        output("apptainer", "pull", "--no-https", tmp_path / "a.sif", f"docker://{ref}", env=env)
        output("apptainer", "pull", "--no-https", tmp_path / "b.sif", f"oras://{ref}-sif", env=env)
        for path in (tmp_path / "a.sif", tmp_path / "b.sif", pull(ref, tmp_path, cache).path):
            assert output("apptainer", "run", path, *say, env=env) == "hello 1\n"
        output("apptainer", "push", "--no-https", tmp_path / "a.sif", f"oras://{ref}-theirs", env=env)
    assert pull(f"{ref}-theirs", tmp_path, cache).path.read_bytes() == (tmp_path / "a.sif").read_bytes()
    with engines.podman() as env:
        output("podman", "pull", "--tls-verify=false", ref, env=env)
        assert output("podman", "run", "--rm", "--network=host", ref, *say, env=env) == "hello 1\n"


def test_a_base_image_in_dockers_format_is_resolved_and_unpacked_for_each_cpu(ref, cache, tmp_path):
    layers = {cpu: [tar_layer(("cpu", cpu.encode()))] for cpu in CPUS}
    layout = foreign_layout(tmp_path / "layout", layers, {"Env": ["A=b=c"]})
    copy = [
        "copy",
        "-q",
        "--all",
        "--format=v2s2",
        "--dest-tls-verify=false",
        f"oci:{layout}",
        f"docker://{ref}",
    ]
    output(require("skopeo"), "--insecure-policy", *copy, env={})
    for cpu in CPUS:
        found = resolve_image(connect(ref), cpu)
        assert (found.cpu, found.config.env) == (cpu, {"A": "b=c"})
        pinned = connect(f"{ref}@{found.digest}")
        apply_layers(map(pinned.chunks, resolve_image(pinned, cpu).manifest.layers), tmp_path / cpu)
        assert listing(tmp_path / cpu) == {"cpu": file_entry(cpu.encode())}


def test_a_cut_upload_leaves_the_tag_as_it_was(built, registry, name, ref, cache):
    before = push(built("oci"), ref, cache).digest

    def cut(exchange):
        if not (exchange.command == "PUT" and int(exchange.headers["Content-Length"]) > 50_000):
            exchange.forward(Authorization=BASIC)

    with proxy(registry, cut) as host, pytest.raises(FetchError, match="Could not upload blob"):
        push(built("oci", pin=noise(90_000)), f"{host}/{name}:v1", cache)
    assert connect(ref).get_manifest("v1").descriptor.digest == before


def test_a_damaged_layout_is_not_pushed(built, ref, cache, tmp_path):
    built("oci")
    largest = max(tmp_path.glob("oci-None/blobs/*/*"), key=os.path.getsize)
    largest.write_bytes(largest.read_bytes()[::-1])
    with pytest.raises(InputError, match="is damaged"):
        push(str(tmp_path / "oci-None"), ref, cache)
    assert connect(ref).get_manifest("v1") is None


@pytest.mark.parametrize("format", ["oci", "sif"])
def test_a_blob_damaged_in_the_registry_leaves_no_file(format, built, registry, ref, cache, tmp_path):
    pushed = push(built(format, pin=noise(700_000, format)), ref, cache)
    with registry.blob_path(pushed.uploaded[0]).open("r+b") as stream:
        stream.seek(100_000)
        stream.write(b"damage")
    with pytest.raises(FetchError, match="do not match"):
        pull(ref, tmp_path / "out", cache)
    assert not list((tmp_path / "out").iterdir())


def test_a_wrong_or_missing_password_is_explained_and_not_shown(built, registry, ref, tmp_path):
    wrong = envkit("push", built("oci"), ref, status=1, env=log_in(tmp_path, registry.host, "hunter2"))
    assert f"refused the login of {USER}, from {tmp_path}/config.json" in wrong.stderr
    assert "hunter2" not in wrong.stderr
    assert connect(ref).get_manifest("v1") is None
    missing = envkit_json("pull", ref, status=1, env=log_in(tmp_path, "another.test"))
    assert "wants a login" in missing["error"]["message"]


def test_an_unreachable_registry_and_an_unknown_tag_are_told_apart(ref, cache, tmp_path):
    with pytest.raises(FetchError, match="Cannot reach the registry"):
        pull(f"127.0.0.1:{free_port()}/a", tmp_path / "out", cache)
    with pytest.raises(InputError, match="has no image"):
        pull(ref, tmp_path / "out", cache)
    assert not (tmp_path / "out").exists()


def test_https_needs_a_trusted_certificate(built):
    with running_registry(tls=True) as secure:
        command = ("push", built("oci"), f"{secure.host}/a")
        assert "is not trusted" in envkit(*command, status=1, env=secure.env).stderr
        trusted = envkit(*command, env=secure.env | {"SSL_CERT_FILE": secure.folder / "certificate.pem"})
        assert trusted.stdout.startswith(f"{secure.host}/a@sha256:")


def test_a_stack_is_pushed_with_the_digest_of_its_build_and_checks_once_pulled(ref, tmp_path):
    [image] = envkit_json("build", "hello-cuda-slim", "--out", tmp_path)["images"]
    pushed = envkit_json("push", "hello-cuda-slim", ref)
    assert {
        "platform": image["platform"],
        "format": "oci",
        "digest": image["digest"],
        "path": image["path"],
    } in pushed["images"]
    pulled = envkit_json("pull", ref, "--out", tmp_path)
    assert "passed" in [
        check["status"] for check in envkit_json("check", pulled["path"], "--no-gpu")["checks"]
    ]


@pytest.mark.parametrize("format", ["oci", "sif"])
def test_a_pull_gives_gzip_unless_zstd_is_asked_for(format, built, ref, cache, tmp_path):
    push(built(format), ref, cache)
    usual = pull(ref, tmp_path, cache)
    files = listing(open_image(str(usual.path), cache).root)
    result = envkit_json("pull", ref, "--out", tmp_path, "--compression", "ZSTD")
    assert (usual.compression, result["images"][0]["compression"]) == ("gzip", "zstd")
    assert result["file_digest"] == f"sha256:{sha256_file(usual.path)}" != usual.file_digest
    assert listing(open_image(result["path"], cache).root) == files
    assert "Unknown compression" in envkit("pull", ref, "--compression", "xz", status=2).stderr


def test_a_zstd_sif_is_pulled_as_it_is_with_a_warning(built, ref, cache, tmp_path, caplog):
    push(built("oci"), ref, cache)
    pushed = pull(ref, tmp_path / "zstd", cache, compression="zstd")
    push(pushed.path, ref, cache)
    assert "--compression gzip" not in caplog.text
    assert pull(ref, tmp_path, cache).file_digest == pushed.file_digest
    assert "--compression gzip" in caplog.text
    assert pull(ref, tmp_path, cache, compression="gzip").compression == "gzip"
