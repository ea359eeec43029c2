"""Pins the user's base image, and reads from its files what a build on it must know."""

import os
import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from envkit.in_image.common import layout
from envkit.in_image.root.finish import Root
from envkit.model.definition import Definition
from envkit.model.lock import Base, File
from envkit.model.platforms import Cpu
from envkit.net.registry.client import connect
from envkit.net.registry.images import resolve_image
from envkit.net.registry.reference import parse_reference
from envkit.plan.parts import SYSTEM_PATH
from envkit.store.downloads import Downloader
from envkit.store.package_trees import base_tree
from envkit.support.errors import InputError


def lock_base(definition: Definition, cpu: Cpu, old: Base | None, downloader: Downloader) -> Base:
    if definition.system_packages:
        raise InputError(
            "system-packages: Debian's packages cannot be laid over another image.",
            remedy="Install them in the base image.",
        )
    reference = parse_reference(definition.base or "")
    if not old or old.reference != str(reference):
        downloader.cache.require_network(f"Pinning {reference}")
        image = resolve_image(connect(downloader.addresses.registry(str(reference))), cpu)
        layers = [
            File(origin="registry", path=str(reference.at(b.digest)), size=b.size, sha256=b.digest[7:])
            for b in image.manifest.layers
        ]
        old = Base(reference=str(reference), digest=image.digest, layers=tuple(layers), env=image.config.env)
    root = Root(base_tree(old.layers, downloader).root)
    found = {
        "glibc": _glibc(root),
        "nvcc": root.host(f"{layout.CUDA_HOME}/bin/nvcc").is_file(),
        **(_python(root, old, definition) if definition.provided else {}),
    }
    return Base.model_validate(old.model_dump(include={"reference", "digest", "layers", "env"}) | found)


def _glibc(root: Root) -> str:
    libraries = [
        path
        for folder in ("/lib", "/lib64")
        for depth in ("", "*/")
        for path in root.glob(folder, f"{depth}libc.so.6")
    ]
    versions = [
        int(minor)
        for path in libraries
        for minor in re.findall(rb"GLIBC_2\.(\d+)", root.host(path).read_bytes())
    ]
    if not versions:
        raise InputError(
            "base: the image has no glibc, which CUDA needs.", remedy="Use a Debian, Ubuntu or RHEL image."
        )
    return f"2.{max(versions)}"


def _python(root: Root, base: Base, definition: Definition) -> dict[str, object]:
    folders = base.env.get("PATH", SYSTEM_PATH).split(":")
    first = next((f"{folder}/python3" for folder in folders if root.host(f"{folder}/python3").is_file()), "")
    python, wanted = root.resolve(first), ".".join(str(definition.python).split(".")[:2])
    if os.path.basename(python) != f"python{wanted}":
        raise InputError(
            f"python: the base image's python3 is {python or 'missing'}, not Python {wanted}.",
            remedy="Set `python` to the version that the base image has.",
        )
    prefixes = (
        os.path.dirname(os.path.dirname(first)),
        os.path.dirname(os.path.dirname(python)),
        "/usr/local",
    )
    sites = [path for prefix in prefixes for path in root.glob(prefix, "lib*/python3*/*-packages")]
    sites = list(
        dict.fromkeys(
            root.resolve(path) for path in sites if f"/python{wanted}/" in path or "/python3/" in path
        )
    )
    return {"python": python, "site_packages": sites, "provided": _versions(root, sites, definition.provided)}


def _versions(root: Root, sites: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    installed: dict[str, str] = {}
    for site in sites:
        for path in root.glob(site, "*.dist-info"):
            name, _, version = os.path.basename(path).removesuffix(".dist-info").rpartition("-")
            installed.setdefault(canonicalize_name(name), version)
    for name in sorted(set(names) - installed.keys()):
        raise InputError(
            f"provided: the base image's Python has no {name}.", remedy="Move it to `dependencies`."
        )
    return {name: installed[name] for name in names}
