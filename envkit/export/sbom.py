"""A CycloneDX bill of materials of one image. It has no time or host in it, so one lock gives one SBOM."""

import contextlib
import functools
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from envkit.export.licences import find_licences, key_of
from envkit.export.request import Export, Trimmed
from envkit.model.lock import AddedFile, File, Git, Lock, Package, Program, Source
from envkit.model.platforms import Cpu
from envkit.plan.image import image_info, plan_image
from envkit.store.downloads import Downloader
from envkit.support.files import read_toml, write_text

SPEC = "1.6"
MEDIA_TYPE = "application/vnd.cyclonedx+json"
# Scanners choose their advisories by the release's number.
_DEBIAN_RELEASES = {"bookworm": "12", "trixie": "13"}

Component = dict[str, Any]


def write_sbom(job: Export) -> list[Path]:
    bill = bill_of_materials(
        job.locked.lock, job.cpu, job.locked.name, job.builder.downloader, job.builder.trimmed_files()
    )
    write_text(job.out, json.dumps(bill, indent=2) + "\n")
    return [job.out]


def bill_of_materials(
    lock: Lock, cpu: Cpu, name: str, downloader: Downloader | None = None, trimmed: Trimmed | None = None
) -> dict[str, Any]:
    """Licences are read through `store`. Without one, they are left out."""
    parts = plan_image(lock, image_info(lock, cpu)).parts
    packages = [part.package for part in parts if part.package and part.layer not in ("base", "files")]
    sources = lock.sources_for(cpu)
    licences = find_licences([*dict.fromkeys(packages), *sources], downloader) if downloader else {}
    found = [_source(source, lock) | _licences(licences.get(key_of(source))) for source in sources]
    for package in packages:
        component = _package(package, lock) | _licences(licences.get(key_of(package)))
        changes = (trimmed or {}).get(package.name) if package.kind == "wheel" else None
        found.append(_trimmed(component, changes, lock) if changes else component)
    found += [_program(program, lock) for program in lock.programs]
    found += [*map(_added_file, lock.added_files), *_system(lock, cpu)]
    components = {component["bom-ref"]: component for component in found}
    facts = {"platform": cpu, "python": lock.stack.python, "cuda": lock.stack.cuda}
    facts |= {"gpus": ",".join(lock.stack.gpus), "lock": lock.digest}
    image = {"type": "container", "bom-ref": "image", "name": name, "version": lock.digest[:12]}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": SPEC,
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"envkit:{name}/{lock.digest}/{cpu}").urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "envkit"}]},
            "component": image | _properties(facts),
        },
        "components": [components[reference] for reference in sorted(components)],
        "dependencies": [{"ref": "image", "dependsOn": sorted(components)}],
    }


def _library(kind: str, name: str, version: str, **qualifiers: str) -> Component:
    query = urlencode(
        sorted((key, value) for key, value in qualifiers.items() if value), safe=":/", quote_via=quote
    )
    purl = f"pkg:{kind}/{quote(name, '')}@{quote(version, ':')}" + (f"?{query}" if query else "")
    return {"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl}


def _properties(values: dict[str, str], owner: str = "envkit") -> Component:
    return {"properties": [{"name": f"{owner}:{key}", "value": value} for key, value in values.items()]}


def _hashes(sha256: str) -> Component:
    return {"hashes": [{"alg": "SHA-256", "content": sha256}]}


def _licences(names: Sequence[str] | None) -> Component:
    """An SPDX expression where the package gives one, and otherwise the names in its own words."""
    if not names:
        return {}
    if len(names) == 1:
        with contextlib.suppress(InvalidLicenseExpression):
            return {"licenses": [{"expression": canonicalize_license_expression(names[0])}]}
    return {"licenses": [{"license": {"name": name}} for name in names]}


def _package(package: Package, lock: Lock) -> Component:
    if package.kind == "deb":
        component = _deb(package, lock)
    elif package.kind == "conda":
        component = _conda(package)
    else:
        elsewhere = _elsewhere(package.origin, package.path, lock)
        component = _library("pypi", package.name, package.version, **elsewhere)
    properties = [*_properties({"file": package.filename})["properties"], *component.get("properties", ())]
    return component | _hashes(package.sha256) | {"properties": properties}


def _deb(package: Package, lock: Lock) -> Component:
    name, version = package.name, package.version
    arch = package.filename.removesuffix(".deb").rpartition("_")[2]
    if package.origin.startswith("apt:"):
        repository = package.origin.removeprefix("apt:")
        url = lock.stack.apt_repositories.get(repository, "")
        return _library(f"deb/{quote(repository.lower(), '')}", name, version, arch=arch, repository_url=url)
    # Advisories name the source package, which is the file's folder in the pool.
    source = Path(package.path).parent.name or name
    upstream = source if source != name else ""
    distro = f"debian-{_release(lock)}"
    component = _library("deb/debian", name, version, arch=arch, distro=distro, upstream=upstream)
    # Grype reads the source from the package URL, and Trivy from these. A rebuild adds +b1 to a version.
    trivy = {"SrcName": source, "SrcVersion": re.sub(r"\+b\d+$", "", version)}
    return component | _properties(trivy, "aquasecurity:trivy")


def _conda(package: Package) -> Component:
    kind = "conda" if package.path.endswith(".conda") else "tar.bz2"
    build = package.filename.rpartition("-")[2].removesuffix(f".{kind}")
    place = {"channel": package.origin, "subdir": package.path.rpartition("/")[0]}
    component = _library("conda", package.name, package.version, build=build, type=kind, **place)
    if product := _cpes().get(package.name):
        version = re.sub(r"[^\w.-]", r"\\\g<0>", package.version)
        component["cpe"] = f"cpe:2.3:a:{product}:{version}:*:*:*:*:*:*:*"
    return component


@functools.cache
def _cpes() -> dict[str, str]:
    return read_toml(Path(__file__).with_name("cpes.toml"))


def _trimmed(original: Component, changes: Sequence[Mapping[str, object]], lock: Lock) -> Component:
    """The wheel's hash goes to the ancestor, since the image no longer has all that wheel's bytes."""
    files = [
        {"type": "file", "name": change["path"]}
        | _hashes(str(change["sha256"]))
        | _properties({"original-sha256": str(change["original_sha256"])})
        for change in changes
    ]
    pedigree = {
        "ancestors": [{key: original[key] for key in ("type", "name", "version", "hashes")}],
        "notes": f"trim-gpu-code removed the GPU code that {', '.join(lock.stack.gpus)} cannot run.",
    }
    properties = [*original["properties"], *_properties({"trimmed": "true"})["properties"]]
    kept = {key: value for key, value in original.items() if key != "hashes"}
    return kept | {"pedigree": pedigree, "components": files, "properties": properties}


def _elsewhere(origin: str, path: str, lock: Lock) -> dict[str, str]:
    if origin.startswith("index:"):
        return {"repository_url": lock.stack.indexes.get(origin.removeprefix("index:"), "")}
    return {"download_url": path} if origin == "url" else {}


def _built_from(archive: File | None, git: Git | None) -> Component:
    """The hash is that of what was compiled, so it goes on the reference and not on the component."""
    facts = {"built-from": "source"}
    if git:
        reference = {"type": "vcs", "url": git.url, "comment": f"commit {git.commit}"}
        facts |= {f"submodule:{path}": commit for path, commit in git.submodules.items()}
    else:
        assert archive
        url = archive.path if archive.origin == "url" else quote(archive.filename)
        reference = {"type": "source-distribution", "url": url} | _hashes(archive.sha256)
    return {"externalReferences": [reference]} | _properties(facts)


def _location(archive: File | None, git: Git | None, lock: Lock) -> dict[str, str]:
    if git:
        return {"vcs_url": f"git+{git.url}@{git.commit}"}
    assert archive
    return _elsewhere(archive.origin, archive.path, lock)


def _program(program: Program, lock: Lock) -> Component:
    archive, git = program.archive, program.git
    version = archive.sha256[:12] if archive else ""
    if git:
        version = git.tag or git.commit
    component = _library("generic", program.name, version, **_location(archive, git, lock))
    return component | {"type": "application"} | _built_from(archive, git)


def _added_file(added: AddedFile) -> Component:
    """A folder's hash is that of the tar that holds it."""
    component = {"type": "file", "bom-ref": f"file:{added.target}", "name": added.target}
    facts = {"added-by": "files", "kind": "folder" if added.folder else "file"}
    return component | _hashes(added.file.sha256) | _properties(facts)


def _source(source: Source, lock: Lock) -> Component:
    component = _library("pypi", source.name, source.version, **_location(source.archive, source.git, lock))
    if source.patches:
        patches = [
            {"type": "unofficial", "diff": {"text": {"content": lock.files[key]}}} for key in source.patches
        ]
        component["pedigree"] = {"patches": patches}
    return component | _built_from(source.archive, source.git)


def _release(lock: Lock) -> str:
    return _DEBIAN_RELEASES.get(lock.stack.debian, lock.stack.debian)


def _system(lock: Lock, cpu: Cpu) -> list[Component]:
    if (base := lock.bases.get(cpu)) is None:
        return [{"type": "operating-system", "bom-ref": "os", "name": "debian", "version": _release(lock)}]
    image = {"type": "container", "bom-ref": "base", "name": base.reference, "version": base.digest}
    provided = (_library("pypi", name, version) for name, version in base.provided.items())
    return [image, *(component | _properties({"provided-by": "base"}) for component in provided)]
