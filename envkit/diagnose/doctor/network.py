"""What an image lacks for a fast network. The host's libraries are only read, by the audit's loader."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.version import Version

from envkit.diagnose.audit.inventory import Binary, Inventory
from envkit.diagnose.audit.loader import Load, Loader
from envkit.diagnose.audit.policy import policy
from envkit.diagnose.audit.subject import Subject
from envkit.diagnose.doctor.host import Host
from envkit.diagnose.doctor.needs import Needs
from envkit.diagnose.finding import Finding
from envkit.in_image.running.network import FELL_BACK, plugin_names
from envkit.model import cuda, fabrics
from envkit.model.config import Config
from envkit.model.platforms import host_cpu
from envkit.store.cache import Cache


def fabric_findings(host: Host, needs: Needs | None, config: Config) -> Iterator[Finding]:
    """All are warnings, since the machine can still run the image on one node."""
    network = fabrics.table().networks[host.fabric.network]
    if host.fabric.kind == "none":
        if host.fabric.ports:
            message = f"No port of the fast network is up ({host.fabric.describe()}), so jobs would stop."
            yield Finding(FELL_BACK, "warning", message)
        return
    plugin = load_host_plugin(network, (), Cache(config))
    if network.provider and not plugin:
        message = (
            f"NCCL needs the aws-ofi-nccl plugin for {network.title}, and the loader finds none here. "
            "Load the site's module for it, or give jobs a --site that supplies it."
        )
        yield Finding(FELL_BACK, "warning", message)
    for finding in image_findings(network, plugin, needs) if needs else ():
        yield replace(finding, severity="warning")


def load_host_plugin(network: fabrics.Network, folders: Sequence[str], cache: Cache) -> Load | None:
    """The plugin that a job on this host would take, with what it needs. `folders` may hold a `*`."""
    if not network.provider:
        return None
    named = os.environ.get("NCCL_NET_PLUGIN", "")
    matches = (
        sorted(glob.glob(pattern), key=_by_version) for pattern in (*folders, *network.library_folders)
    )
    path = [os.path.dirname(named), os.environ.get("LD_LIBRARY_PATH", "")]
    path += [found[-1] for found in matches if found]
    with tempfile.TemporaryDirectory() as empty:
        loader = Loader(
            Inventory(Subject("", (empty,), host_cpu(), {"LD_LIBRARY_PATH": ":".join(path)}), cache)
        )
    names = plugin_names(os.path.basename(named), fabrics.table().plugins)
    plugin = next(filter(None, map(loader.find, names)), None)
    return loader.load(plugin) if plugin else None


def _by_version(path: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path)]


def image_findings(network: fabrics.Network, plugin: Load | None, needs: Needs) -> Iterator[Finding]:
    table = fabrics.table()
    if not network.provider and network.devices and not needs.may_have(table.verbs_packages):
        message = (
            f'NCCL needs libibverbs for {network.title}. Remove `profile = "minimal"`, which leaves it out.'
        )
        yield Finding(FELL_BACK, "error", message)
    # An image with a base has no known glibc, and may bring its own plugin.
    if plugin and needs.glibc:
        brought = [binary for binary in plugin.needs if not table.never_brought.match(binary.name)]
        yield from _glibc_findings(brought, needs.glibc)
        yield from _cuda_findings(brought, needs.cuda)


def _glibc_findings(libraries: list[Binary], glibc: str) -> Iterator[Finding]:
    """The plugin's own stack must come from the host. For its other libraries, the image may have a copy."""
    too_new = [
        (fabrics.table().plugin_stack.fullmatch(binary.name) is not None, needed, binary.path)
        for binary in libraries
        if not policy().system.fullmatch(binary.name) and (needed := _glibc_of(binary)) > Version(glibc)
    ]
    if too_new:
        certain, needed, path = max(too_new)
        message = f"The host's {path} needs glibc {needed}, and the image has {glibc}. {glibc_cure(needed)}"
        yield Finding("host-libs-need-newer-glibc", "error" if certain else "warning", message)


def _glibc_of(binary: Binary) -> Version:
    names = (name for names in binary.facts.versions_needed.values() for name in names)
    numbers = (name.removeprefix("GLIBC_") for name in names if re.fullmatch(r"GLIBC_[\d.]+", name))
    return max(map(Version, numbers), default=Version("0"))


def glibc_cure(needed: Version | None = None) -> str:
    name, newest = max(cuda.table().suites.items(), key=lambda suite: Version(suite[1].glibc))
    if needed and needed > Version(newest.glibc):
        return "No Debian release that envkit knows has it, so name a newer `base` image in the definition."
    return f'Add debian = "{name}" to the definition, for glibc {newest.glibc}.'


def _cuda_findings(libraries: list[Binary], toolkit: str) -> Iterator[Finding]:
    major = toolkit.partition(".")[0]
    for binary in libraries:
        for name in filter(policy().cuda.follow_major.fullmatch, binary.facts.needed):
            if (other := name.split(".")[2]) != major:
                versions = [version for version in cuda.table().toolkits if version.startswith(f"{other}.")]
                cure = (
                    f'Set cuda = "{max(versions, key=Version)}" in the definition, or load'
                    if versions
                    else "Load"
                )
                message = (
                    f"The host's {binary.path} needs {name}, and the image has CUDA {toolkit}. "
                    f"{cure} a plugin for CUDA {major}."
                )
                yield Finding("wheel-built-for-other-cuda-major", "error", message)
                return
