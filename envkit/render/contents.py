"""Every file of a rendered folder."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2

from envkit.container import host
from envkit.formats import apptainer
from envkit.in_image.common import compat, layout
from envkit.in_image.rendered.enter import HostRules
from envkit.in_image.rendered.plans import LAYERS
from envkit.in_image.root.unpack import Placement, unpack
from envkit.model.image_info import ImageInfo
from envkit.model.lock import Lock, Package, Use
from envkit.model.locked import Locked
from envkit.model.platforms import CPUS, NAMES, Cpu
from envkit.render import addresses, quoting
from envkit.render.plans import Steps, dump_plan, is_carried, plan_steps
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import shipped
from envkit.support.errors import InputError

BUILD_FILES = ("Dockerfile", "apptainer.def", "flake.nix")
CARRIED = "builder/packages"

_BUILDER_FILES = ("bootstrap.sh", "step.py", "outputs.nix")
_IN_BUSYBOX = {"base-files", "coreutils", "dash", "debianutils", "gawk", "sed"}
_DESCRIPTION = "org.opencontainers.image.description"


class Content(NamedTuple):
    data: bytes | Path
    """The bytes, or a file in the cache that has them."""
    executable: bool = False


@dataclass(frozen=True)
class _Launch:
    """How the images for `cpus` start."""

    cpus: list[Cpu]
    env: dict[str, str]
    labels: dict[str, str]

    @property
    def entrypoint(self) -> list[str]:
        words = [f"{name}={value}" for name, value in self.env.items() if not quoting.is_one_line(value)]
        # `env` would take a program with '=' in its path for another variable, so a shell starts it.
        return ["/usr/bin/env", *words, *apptainer.PASS_ON] if words else []


def plain_name(name: str) -> str:
    """A stack is named after a file. This form is an image tag, a store name and one shell word."""
    return re.sub(r"[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "stack"


def _launches(infos: Sequence[ImageInfo]) -> list[_Launch]:
    if all(info.env == infos[0].env for info in infos):
        return [_Launch([info.platform for info in infos], infos[0].env, infos[0].labels)]
    return [_Launch([info.platform], info.env, info.labels) for info in infos]


def _recipes(locked: Locked, steps: Steps) -> Iterator[tuple[str, str]]:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped.TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters.update(
        apptainer=quoting.apptainer,
        debian=lambda cpu: NAMES[cpu].debian,
        docker=quoting.docker,
        flat=quoting.flat,
        help=quoting.apptainer_help,
        json=lambda words: json.dumps(words, ensure_ascii=False),
        nix=quoting.nix,
    )
    templates.tests["one_line"] = quoting.is_one_line
    infos = list({plan.target: plan.info for plan in steps.plans}.values())
    buildable = {cpu: [plan.target for plan in steps.plans if plan.host == cpu] for cpu in CPUS}
    quoted = {key: infos[0].labels[key] for key in (_DESCRIPTION, *locked.lock.stack.labels)}
    values = {
        "name": plain_name(locked.name),
        "digest": locked.lock.digest,
        "description": locked.lock.stack.description,
        "targets": [info.platform for info in infos],
        "buildable": {cpu: targets for cpu, targets in buildable.items() if targets},
        "compiles": steps.compiles,
        "command": list(apptainer.Launch.of(infos[0]).command),
        "entrypoint": list(infos[0].entrypoint),
        "user": infos[0].user,
        "workdir": infos[0].workdir,
        "launches": _launches(infos),
        "plain_labels": {key: value for key, value in infos[0].labels.items() if key not in quoted},
        "layers": LAYERS,
        "layout": layout,
        "compat": compat,
    }
    for name in BUILD_FILES:
        yield name, templates.get_template(f"{name}.j2").render(values)
    yield "plans/image/labels.json", json.dumps(quoted) + "\n"


def host_rules() -> str:
    return dump_plan(HostRules(leaks=host.LEAKS.pattern))


def _busybox(lock: Lock, cpu: Cpu, downloader: Downloader) -> Path:
    (package,) = (package for package in lock.select(Use.tools(cpu)) if package.name == "busybox-static")
    placement = Placement("deb", only="usr/bin/busybox")
    folder = downloader.cache.entry(
        kinds.BUSYBOX, package.sha256, lambda to: unpack(placement, downloader.fetch(package), to)
    )
    return folder / placement.only


def _bootstrap_packages(lock: Lock, cpu: Cpu) -> list[Package]:
    clones = any(source.git for source in lock.sources) or any(program.git for program in lock.programs)
    unneeded = _IN_BUSYBOX if clones else {*_IN_BUSYBOX, "git"}
    return [package for package in lock.select(Use.bootstrap(cpu)) if package.name not in unneeded]


def _bootstrap_list(lock: Lock, cpu: Cpu) -> str:
    packages = _bootstrap_packages(lock, cpu)
    return "".join(f"{it.sha256} {quote(it.origin)} {quote(it.path, '/+~')}\n" for it in packages)


def carried_packages(lock: Lock, hosts: Iterable[Cpu], downloader: Downloader) -> dict[str, Content]:
    """Those of the first step's packages that it could not fetch from this user's mirrors."""
    packages = [package for cpu in hosts for package in _bootstrap_packages(lock, cpu)]
    wanted = [it for it in packages if not addresses.is_open(downloader.addresses.bases(it.origin)[0])]
    if downloader.cache.offline:
        wanted = [package for package in wanted if downloader.has(package)]
    downloader.fetch_all(wanted)
    return {f"{CARRIED}/{package.sha256}": Content(downloader.fetch(package)) for package in wanted}


def origins(lock: Lock) -> set[str]:
    archives = (*(source.archive for source in lock.sources), *(program.archive for program in lock.programs))
    return {file.origin for file in (*lock.packages, *archives) if file}


def contents(locked: Locked, targets: Sequence[Cpu], downloader: Downloader) -> dict[str, Content]:
    lock = locked.lock
    for base in (lock.bases[target] for target in targets if target in lock.bases):
        raise InputError(
            f"Build files start from nothing, and this stack starts from the image {base.reference}.",
            remedy="Use the built-in builder: `envkit build` with no --engine.",
        )
    steps = plan_steps(lock, targets)
    texts = dict(_recipes(locked, steps))
    texts[addresses.FILE] = addresses.public_addresses(downloader.addresses, origins(lock), lock.packages)
    texts["plans/image/host.json"] = host_rules()
    files = {f"builder/{name}": Content(shipped.TEMPLATES / name) for name in _BUILDER_FILES}
    for name, module in shipped.inside_modules("common", "root", "compiling", "rendered").items():
        files[f"builder/inside/{name}"] = Content(module)
    for cpu in CPUS:
        files[f"builder/{NAMES[cpu].debian}/busybox"] = Content(
            _busybox(lock, cpu, downloader), executable=True
        )
        texts[f"builder/{NAMES[cpu].debian}/packages.txt"] = _bootstrap_list(lock, cpu)
    for name, folder in steps.folders.items():
        texts |= {f"plans/{name}/{key}.json": dump_plan(plan) for key, plan in folder.documents.items()}
        files |= {
            f"plans/{name}/{it.sha256}": Content(downloader.fetch(it))
            for it in folder.files
            if is_carried(it)
        }
    return dict(sorted((files | {path: Content(text.encode()) for path, text in texts.items()}).items()))
