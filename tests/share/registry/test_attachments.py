"""The SBOM and the provenance beside a pushed image, as oras, syft and cosign see them."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest

from envkit import Image, Stack
from envkit.export import provenance, sbom
from envkit.formats.image_files import read_image_file
from envkit.in_image.common.layout import IMAGE_LOCK
from envkit.model.lock_file import read_lock
from envkit.model.manifests import Manifest
from envkit.net.registry.client import connect
from tests.builder.test_trimming import library
from tests.helpers import envkit_json, unavailable
from tests.helpers.index import running_index, wheel
from tests.helpers.registry import BASIC, proxy
from tests.helpers.stacks import define

TYPES = [sbom.MEDIA_TYPE, provenance.MEDIA_TYPE]


@pytest.fixture
def tool(registry, tmp_path):
    """Runs one of the three. Whatever is not for loopback would go to a proxy that notes it, and none may."""
    outside = []
    with proxy(registry, lambda it: outside.append(it.path)) as trap:

        def tool(name, *arguments, status=0):
            program = shutil.which(name, path=f"/opt/signing/bin:{os.environ['PATH']}")
            env = {"HOME": str(tmp_path), "HTTPS_PROXY": f"http://{trap}", "HTTP_PROXY": f"http://{trap}"}
            env |= registry.env | {"SYFT_CHECK_FOR_APP_UPDATE": "false", "COSIGN_PASSWORD": ""}
            command = [program or unavailable(f"{name} is not installed"), *arguments]
            done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)
            assert bool(done.returncode) == bool(status), done.stderr
            return done.stdout

        yield tool
    assert not outside


def discover(tool, reference):
    found = json.loads(tool("oras", "discover", "--plain-http", "--format", "json", reference))
    return found.get("referrers") or found["manifests"]


def push(first, reference, **options):
    (layout,) = first.out.glob("*.oci")
    return Image.open(layout, cache=first.cache).push(reference, **options)


def test_oras_lists_the_attachments_and_syft_reads_the_sbom(first, registry, name, tool, tmp_path):
    pushed = push(first, reference := f"{registry.host}/{name}:1")
    assert pushed.digest == first.digest and push(first, reference).attachments == pushed.attachments
    found = discover(tool, reference)
    assert [(it["artifactType"], it["digest"]) for it in found] == [
        (kind, it.digest) for kind, it in zip(TYPES, pushed.attachments, strict=True)
    ]
    for referrer in found:
        tool("oras", "pull", "--plain-http", f"{registry.host}/{name}@{referrer['digest']}")

    seen = json.loads(tool("syft", "convert", "sbom.cdx.json", "-o", "syft-json"))
    packages = {package["name"]: package for package in seen["artifacts"]}
    assert (seen["distro"]["id"], seen["distro"]["versionID"]) == ("debian", "12")
    assert (packages["libc6"]["type"], packages["tiny"]["type"]) == ("deb", "python")
    assert "upstream=glibc" in packages["libc6"]["purl"]
    assert packages["python"]["cpes"][0]["cpe"].startswith("cpe:2.3:a:python:python:3.12")
    licences = {name: {it["value"] for it in package["licenses"]} for name, package in packages.items()}
    assert licences["python"] == {"Python-2.0"} and "GPL-3+" in licences["bash"] and licences["libstdc++6"]

    statement = json.loads((tmp_path / "provenance.json").read_text())
    build = statement["predicate"]["buildDefinition"]
    assert statement["subject"][0]["digest"] == {"sha256": pushed.digest.removeprefix("sha256:")}
    lock_inside = read_image_file(pushed.path, IMAGE_LOCK)
    assert build["externalParameters"]["lock"]["digest"]["sha256"] == hashlib.sha256(lock_inside).hexdigest()
    inputs = {it["digest"]["sha256"] for it in build["resolvedDependencies"]}
    assert {blob.name for blob in (first.root / "blobs").iterdir()} <= inputs
    assert not inputs >= {package.sha256 for package in read_lock(first.lock).packages}


@pytest.mark.parametrize("format", ["oci", pytest.param("sif", marks=pytest.mark.slow)])
def test_cosign_signs_and_verifies_with_a_local_key(format, first, registry, name, tool):
    reference = push(first, f"{registry.host}/{name}:1", format=format).reference
    tool("cosign", "generate-key-pair")
    tool("cosign", "generate-key-pair", "--output-key-prefix", "other")
    verify = ("cosign", "verify", "--insecure-ignore-tlog", reference, "--key")
    tool(*verify, "cosign.pub", status=1)
    sign = ("--key", "cosign.key", "--use-signing-config=false", "--tlog-upload=false", reference)
    tool("cosign", "sign", "--recursive", *sign)
    push(first, f"{registry.host}/{name}:1", format=format)
    assert reference.partition("@")[2] in tool(*verify, "cosign.pub")
    tool(*verify, "other.pub", status=1)
    assert {it["artifactType"] for it in discover(tool, reference)} > set(TYPES)


def test_a_registry_that_lists_referrers_itself_gets_no_extra_tag(first, registry, name):
    def modern(exchange):
        status, headers, body = exchange.ask_registry(Authorization=BASIC)
        exchange.answer(status, [*headers, ("OCI-Subject", first.digest)], body)

    with proxy(registry, modern) as host:
        pushed = push(first, f"{host}/{name}:1")
    client = connect(f"{registry.host}/{name}")
    assert client.get_manifest(first.digest.replace(":", "-")) is None
    subjects = [json.loads(client.get_manifest(it.digest).data)["subject"] for it in pushed.attachments]
    assert [subject["digest"] for subject in subjects] == [first.digest] * 2


def test_a_registry_that_takes_only_images_still_gets_the_image(first, registry, name, caplog):
    def strict(exchange):
        data = exchange.body()
        exchange.body = lambda: data
        if "/manifests/" in exchange.path and b'"subject"' in data:
            return exchange.answer(400)
        return exchange.forward(Authorization=BASIC)

    with proxy(registry, strict) as host:
        assert push(first, f"{host}/{name}:1").attachments == []
    assert "sbom.cdx.json is not attached" in caplog.text
    assert connect(f"{registry.host}/{name}").get_manifest("1").descriptor.digest == first.digest


def test_attachments_can_be_left_out(first, registry, name):
    pushed = envkit_json("push", *first.out.glob("*.oci"), f"{registry.host}/{name}:1", "--no-attachments")
    assert pushed["attachments"] == []
    assert connect(f"{registry.host}/{name}").get_manifest(first.digest.replace(":", "-")) is None


@pytest.mark.slow
def test_the_exported_and_the_attached_sbom_agree_on_what_was_trimmed(registry, tmp_path):
    code = library(tmp_path / "libk.so", "sm_80 sm_90").read_bytes()
    with running_index() as index:
        index.add(wheel("cut", "1", files={"cut/libk.so": code}))
        keys = {"dependencies": ["cut"], "index": [{"name": "local", "url": index.url}]}
        stack = Stack.open(define(tmp_path, "trimmed", trim_gpu_code=True, **keys))
        (exported,) = stack.export("cyclonedx", tmp_path)
        pushed = stack.image().push(f"{registry.host}/tests/trimmed:1")
    client = connect(pushed.reference)
    manifest = Manifest.parse(client.get_manifest(pushed.attachments[0].digest).data, "the attachment")
    attached = json.loads(client.read(manifest.layers[0]))
    assert attached == json.loads(exported.read_text())
    (changed,) = (file for component in attached["components"] for file in component.get("components", ()))
    assert changed["name"].endswith("/cut/libk.so")
    assert changed["properties"][0]["value"] == hashlib.sha256(code).hexdigest()
