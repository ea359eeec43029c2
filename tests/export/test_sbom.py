import json

from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
from packageurl import PackageURL

from envkit.export.sbom import bill_of_materials
from envkit.model.lock import AddedFile, Base, File, Git, Package, Program, Use
from envkit.model.locked import Locked
from envkit.model.platforms import host_cpu
from envkit.store.downloads import Downloader
from envkit.support.source_folders import folder_digest
from tests.export.conftest import locked_wheel, make_wheel
from tests.helpers import envkit


def problems(text):
    return JsonStrictValidator(SchemaVersion.V1_6).validate_str(text)


def test_the_sbom_is_valid_and_the_same_on_any_machine(tmp_path):
    for name, zone in (("a", "UTC"), ("b", "Asia/Tokyo")):
        env = {"TZ": zone, "ENVKIT_CACHE_DIR": tmp_path / f"cache-{name}"}
        envkit(
            "export", "hello-cuda", "--format", "cyclonedx", "--offline", "--out", tmp_path / name, env=env
        )
    text = (tmp_path / "a").read_text()
    assert text == (tmp_path / "b").read_text()
    assert problems(text) is None
    assert problems(text.replace("SHA-256", "SHA-255"))


def test_it_lists_what_is_in_that_platforms_image_and_no_build_tool(hello):
    components = [c for c in bill_of_materials(hello, "aarch64", "x")["components"] if "purl" in c]
    urls = {(url.type, url.name): url for url in (PackageURL.from_string(c["purl"]) for c in components)}
    assert urls["deb", "libc6"].qualifiers == {"arch": "arm64", "distro": "debian-12", "upstream": "glibc"}
    assert urls["conda", "python"].version == hello.stack.python
    assert urls["conda", "python"].qualifiers["subdir"] == "linux-aarch64"
    assert ("pypi", "hello-cuda") in urls and ("pypi", "nvidia-cuda-nvcc") not in urls
    locked = [*hello.select(Use.image("aarch64")), *hello.select(Use.python("aarch64"))]
    not_in_minimal = ("icu", "ld_impl_linux-aarch64", "libsqlite", "libstdcxx", "tk")
    installed = {p.sha256 for p in locked if p.name not in not_in_minimal}
    assert {c["hashes"][0]["content"] for c in components if "hashes" in c} == installed


def test_git_sources_patches_and_base_images_are_described(hello):
    git = Git(url="https://git.example/k.git", commit="a" * 40, submodules={"third/party": "b" * 40})
    source = hello.sources[0].model_copy(update={"archive": None, "git": git, "patches": ("fix",)})
    base = Base(
        reference="registry.example/base:1",
        layers=(),
        python="/usr/bin/python3",
        digest="sha256:" + "c" * 64,
        provided={"torch": "2.9.0+nv"},
    )
    lock = hello.model_copy(
        update={"sources": (source,), "files": hello.files | {"fix": "+1"}, "bases": {"x86_64": base}}
    )
    text = json.dumps(bill_of_materials(lock, "x86_64", "x"))
    assert problems(text) is None
    assert text.count('"name": "registry.example/base:1"') == 1 and "pkg:conda/base" not in text
    assert all(
        word in text for word in ("a" * 40, "b" * 40, "c" * 64, "pedigree", "pkg:pypi/torch@2.9.0%2Bnv")
    )


def named(bill):
    assert problems(json.dumps(bill)) is None
    return {component["name"]: component for component in bill["components"]}


def test_files_programs_conda_packages_and_other_repositories_are_listed(hello):
    file = File(origin="local", path="tool", size=1, sha256="d" * 64)
    git = Git(url="https://git.example/bench.git", commit="a" * 40, tag="v2")
    more = [
        ("ffmpeg", "conda-forge", "linux-64/ffmpeg-7.1-gpl_0.conda", Use.conda("x86_64"), "e"),
        ("fabric", "apt:Site", "./fabric_7.1_amd64.deb", Use.image("x86_64"), "f"),
    ]
    packages = [
        Package(name=name, version="7.1", origin=origin, path=path, uses=(use,), size=1, sha256=digit * 64)
        for name, origin, path, use, digit in more
    ]
    changes = {
        "packages": (*hello.packages, *packages),
        "added_files": (AddedFile(target="/etc/train.yaml", file=file),),
        "programs": (
            Program(name="tool", archive=file, build="make", toolchain="c"),
            Program(name="bench", git=git, build="cmake", toolchain="c"),
        ),
        "stack": hello.stack.model_copy(update={"apt_repositories": {"Site": "https://apt.example"}}),
    }
    found = named(bill_of_materials(hello.model_copy(update=changes), "x86_64", "x"))
    assert found["/etc/train.yaml"]["hashes"][0]["content"] == "d" * 64 and "file" not in found
    assert found["tool"]["externalReferences"][0]["hashes"][0]["content"] == "d" * 64
    assert PackageURL.from_string(found["bench"]["purl"]).qualifiers["vcs_url"].endswith("a" * 40)
    assert found["ffmpeg"]["cpe"] == "cpe:2.3:a:ffmpeg:ffmpeg:7.1:*:*:*:*:*:*:*"
    assert found["fabric"]["purl"] == "pkg:deb/site/fabric@7.1?arch=amd64&repository_url=https://apt.example"


def test_a_trimmed_package_names_its_changed_files_and_keeps_its_wheel_as_an_ancestor(hello, tmp_path):
    wheel = locked_wheel(make_wheel(tmp_path, "kernels", "1"), "pypi")
    lock = hello.model_copy(update={"packages": (*hello.packages, wheel)})
    change = {"path": "/opt/venv/lib/a.so", "original_sha256": "1" * 64, "sha256": "2" * 64}
    found = named(bill_of_materials(lock, host_cpu(), "x", trimmed={wheel.name: [change]}))
    trimmed = found.pop(wheel.name)
    assert "hashes" not in trimmed and {"name": "envkit:trimmed", "value": "true"} in trimmed["properties"]
    assert trimmed["pedigree"]["ancestors"][0]["hashes"][0]["content"] == wheel.sha256
    assert [(it["name"], it["hashes"][0]["content"]) for it in trimmed["components"]] == [
        (change["path"], "2" * 64)
    ]
    assert "trimmed" not in json.dumps(found)


def test_licences_are_read_from_wheels_and_sources(hello, cache, tmp_path, caplog):
    declared = {
        "modern": ("License-Expression: mit or apache-2.0\n", [{"expression": "MIT OR Apache-2.0"}]),
        "worded": ("License: NVIDIA Proprietary\n", [{"license": {"name": "NVIDIA Proprietary"}}]),
        "wordy": (
            "License: Copyright\n  and its whole text\nClassifier: License :: OSI Approved :: BSD License\n",
            [{"license": {"name": "BSD License"}}],
        ),
        "silent": ("License: UNKNOWN\n", None),
    }
    wheels = [
        locked_wheel(make_wheel(tmp_path, name, "1", requires=text), "local")
        for name, (text, _) in declared.items()
    ]
    (tmp_path / "source").mkdir()
    (tmp_path / "source/pyproject.toml").write_text('[project]\nlicense = { text = "BSD-3-Clause" }\n')
    archive = File(origin="local", path="source", size=1, sha256=folder_digest(tmp_path / "source"))
    sources = (hello.sources[0].model_copy(update={"archive": archive}),)
    lock = hello.model_copy(update={"packages": (*hello.packages, *wheels), "sources": sources})
    store = Downloader.of(cache.configured(offline=True), Locked("x", lock, tmp_path / "x.lock"))
    found = named(bill_of_materials(lock, host_cpu(), "x", store))
    assert [found[name].get("licenses") for name in declared] == [it for _, it in declared.values()]
    assert found["hello-cuda"]["licenses"] == [{"expression": "BSD-3-Clause"}]
    assert "licenses" not in found["bash"] and "lacks the licences" in caplog.text
