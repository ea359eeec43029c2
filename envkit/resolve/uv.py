"""Version resolution, by uv, for a CPU and a Python that need not be this machine's."""

import contextlib
import copy
import html
import json
import logging
import os
import re
import shutil
import sys
import tempfile
import threading
import venv
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

import uv

from envkit.in_image.common.index_pages import Link
from envkit.in_image.common.redaction import redact
from envkit.model.definition import Definition
from envkit.model.lock_file import toml_value
from envkit.model.platforms import Cpu
from envkit.net import trust
from envkit.resolve import uv_failures
from envkit.resolve.uv_failures import NeedsMetadata
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support import process
from envkit.support.errors import InputError
from envkit.support.files import sha256_json, write_text

__all__ = ["NeedsMetadata", "Pin", "Request", "Uv"]

log = logging.getLogger(__name__)

# uv would run a source's build backend to learn its requirements. In this environment, Python only
# answers uv's question about the interpreter; the backend never starts, and uv names the package.
_GUARD = "import os, sys; 'get_interpreter_info' in ' '.join(sys.orig_argv) or os._exit(1)\n"
_LONG_AGO = "2000-01-01T00:00:00Z"
_PIN = re.compile(r"^([\w.-]+)(?:==(\S+)| @ (\S+)).*((?:\n[ ]+#.*)*)", re.MULTILINE)
_ANSWER_FORMAT = 3


class Pin(NamedTuple):
    name: str
    version: str
    origin: str
    """Empty for a package of the overlay."""
    required_by: tuple[str, ...] = ()
    unknown_extras: tuple[str, ...] = ()
    """Those that something asks for, and that uv did not find in it."""


@dataclass(frozen=True)
class Request:
    cpu: Cpu
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    overrides: Sequence[str] = ()
    excludes: Sequence[str] = ()
    preferences: Mapping[str, str] = field(default_factory=dict)
    subject: str = "The dependencies"
    """What an error calls these requirements."""


class Uv:
    """An overlay index comes before all others. It lists just the packages whose origin is decided."""

    def __init__(
        self, folder: Path, definition: Definition, python: str, glibc: str, downloader: Downloader
    ) -> None:
        self._folder, self._definition, self._python, self._glibc = folder, definition, python, glibc
        self._downloader = downloader
        self.origins = [*(f"index:{index.name}" for index in definition.index if not index.explicit), "pypi"]
        self._declared: dict[tuple[str, str], Sequence[str]] = {}
        self._offered: dict[str, list[Link]] = {}
        self._written: dict[str, list[Link]] = {}
        self._stand_ins: dict[str, str] = {}
        """The metadata of each stand-in, by its file name."""
        self._writing = threading.Lock()
        self._warned: set[tuple[str, str]] = set()
        self._undated = threading.Event()
        """Set once the default index is seen to give no date for a file."""

    def apart(self) -> "Uv":
        """The same settings with an empty overlay, for a CPU that has sources of its own."""
        other = copy.copy(self)
        other._folder = Path(tempfile.mkdtemp(dir=self._folder))
        other._declared, other._offered, other._written, other._stand_ins = {}, {}, {}, {}
        return other

    def declare(self, name: str, version: str, requires: Sequence[str]) -> bool:
        """States the requirements of one version. False if the same ones were stated already."""
        is_new = self._declared.get((name, version)) != tuple(requires)
        self._declared[name, version] = tuple(requires)
        return is_new

    def is_declared(self, name: str, version: str) -> bool:
        return (name, version) in self._declared

    def offer(self, name: str, links: Iterable[Link]) -> None:
        """Makes `links` the only files of `name`. They count as old enough for any `exclude-newer`."""
        self._offered[name] = list(links)

    def forget(self, name: str) -> None:
        """Takes back all that was offered or declared for a package."""
        self._declared = {key: requires for key, requires in self._declared.items() if key[0] != name}
        self._offered.pop(name, None)
        if self._written.pop(name, None) is not None:
            shutil.rmtree(self._folder / "overlay" / name)

    def stand_in(self, name: str, version: str, requires: Sequence[str], tag: str = "py3-none-any") -> Link:
        """A wheel that holds nothing but metadata, for a package that uv must not fetch or build."""
        stem = f"{name.replace('-', '_')}-{version}"
        extras = sorted(set(re.findall(r"""extra\s*==\s*['"]([^'"]+)""", " ".join(requires))))
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        lines += [*(f"Provides-Extra: {e}" for e in extras), *(f"Requires-Dist: {r}" for r in requires)]
        path, metadata = self._folder / f"{stem}-{tag}.whl", "\n".join(lines) + "\n"
        with self._writing:
            if self._stand_ins.get(path.name) != metadata:
                with zipfile.ZipFile(path, "w") as wheel:
                    wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
                self._stand_ins[path.name] = metadata
        return Link(path.name, path.as_uri())

    def resolve(self, request: Request) -> list[Pin]:
        """An answer that leaves nothing to choose does not depend on what the indexes have gained since.

        So where that may be, the last answer is tried first, and then uv on its own cache.
        """
        pins = self._last_answer(request)
        if pins is not None and self._leaves_no_choice(request, pins):
            return pins
        pins = None
        if request.preferences and not (done := self._run(request, offline=True)).returncode:
            pins = self._parse(done)
        if pins is None or not self._leaves_no_choice(request, pins):
            pins = self._ask_indexes(request)
        write_text(self._answer_path(request), json.dumps([pins, self._what_was_stated(pins)]))
        return pins

    def _leaves_no_choice(self, request: Request, pins: Sequence[Pin]) -> bool:
        exact = {*request.requirements, *request.constraints, *request.overrides}
        return all(
            request.preferences.get(pin.name) == pin.version
            or f"{pin.name}=={pin.version}" in exact
            or len(self._offered.get(pin.name, ())) == 1
            for pin in pins
        )

    def _answer_path(self, request: Request) -> Path:
        definition = self._definition
        settings = [self._python, self._glibc, definition.exclude_newer, definition.prerelease]
        indexes = {origin: redact(self._address(origin)) for origin in self.origins}
        key = sha256_json(
            [_ANSWER_FORMAT, settings, list(indexes.items()), asdict(replace(request, preferences={}))]
        )
        return self._downloader.cache.folder(kinds.RESOLUTIONS) / key

    def _last_answer(self, request: Request) -> list[Pin] | None:
        path = self._answer_path(request)
        with contextlib.suppress(OSError, ValueError, TypeError):
            rows, stated = json.loads(path.read_bytes())
            pins = [
                Pin(name, version, origin, tuple(by), tuple(extras))
                for name, version, origin, by, extras in rows
            ]
            if stated == self._what_was_stated(pins):
                self._downloader.cache.touch(path)
                return pins
        return None

    def _what_was_stated(self, pins: Sequence[Pin]) -> str:
        """A digest of all that the overlay and the declarations say about these packages."""
        stated = []
        for pin in pins:
            links = self._offered.get(pin.name, ())
            files = [(link.filename, link.sha256, self._stand_ins.get(link.filename)) for link in links]
            stated.append([files, self._declared.get((pin.name, pin.version))])
        return sha256_json(stated)

    def _ask_indexes(self, request: Request) -> list[Pin]:
        """PEP 592 lets an exact pin have a yanked release. uv allows that only for a pin that it is given."""
        yanked: dict[str, str] = {}
        while (done := self._run(replace(request, preferences={**request.preferences, **yanked}))).returncode:
            named = uv_failures.yanked_pins(done.stderr)
            if not (more := {name: version for name, version in named if name not in yanked}):
                error = uv_failures.as_error(redact(done.stderr), request.subject, request.cpu)
                if not isinstance(error, NeedsMetadata):
                    self._downloader.cache.require_network(f"Resolving for {request.cpu}")
                raise error
            yanked |= more
        pins = self._parse(done)
        for name, version in sorted({pin[:2] for pin in pins} & yanked.items() - self._warned):
            self._warned.add((name, version))
            log.warning(
                "%s %s was yanked. It is locked because a package requires exactly it.", name, version
            )
        return pins

    def _run(self, request: Request, offline: bool = False) -> CompletedProcess[str]:
        self._write_overlay()
        offline, was_undated = offline or self._downloader.cache.offline, self._undated.is_set()
        command = [*self._command(request.cpu), *(["--offline"] if offline else [])]
        with tempfile.TemporaryDirectory(dir=self._folder) as folder, trust.uv_environment() as env:
            self._write_inputs(request, Path(folder))
            done = process.capture(command, env=env | {"UV_NO_WRAP": "1"}, cwd=Path(folder))
        if uv_failures.lacks_dates(done.stderr) and not was_undated:
            self._undated.set()
            return self._run(request, offline)
        return done

    def _parse(self, done: CompletedProcess[str]) -> list[Pin]:
        lacking = uv_failures.unknown_extras(done.stderr)
        origins = {redact(self._address(origin)): origin for origin in self.origins}
        pins = []
        for name, version, url, comments in _PIN.findall(done.stdout):
            if url:
                raise InputError(
                    f"A dependency asks for {name} from {url}, which the definition does not name.",
                    remedy=f"Add `{name} @ {url}` to `override-dependencies`.",
                )
            index = re.search(r"# from (\S+)", comments)
            origin = origins.get(redact(index[1]).rstrip("/"), "") if index else ""
            # Each package that requires it is alone on a line. The input files come after an option.
            required_by = re.findall(r"#(?: via |[ ]{3})(\w[\w.-]*)$", comments, re.MULTILINE)
            extras = tuple(extra for owner, extra in lacking if owner == name)
            pins.append(Pin(name, version, origin, tuple(required_by), extras))
        return pins

    def _address(self, origin: str) -> str:
        return self._downloader.addresses.bases(origin)[0]

    def _write_overlay(self) -> None:
        with self._writing:
            (self._folder / "overlay").mkdir(exist_ok=True)
            for name, links in list(self._offered.items()):
                if self._written.get(name) != links:
                    page = self._folder / "overlay" / name / "index.html"
                    page.parent.mkdir(exist_ok=True)
                    page.with_suffix(".new").write_text("\n".join(map(_anchor, links)))
                    page.with_suffix(".new").replace(page)
                    self._written[name] = links

    def _write_inputs(self, request: Request, folder: Path) -> None:
        """Addresses go into a file in a private folder, since they may hold credentials."""
        *named, default = map(self._address, self.origins)
        indexes: list[dict[str, object]] = [{"url": (self._folder / "overlay").as_uri()}]
        # uv would hide each file that has no date, so the caller applies `exclude-newer` to these indexes.
        indexes += [{"url": url, "exclude-newer": False} for url in named]
        indexes += [{"url": default, "default": True}]
        if self._undated.is_set():
            indexes[-1]["exclude-newer"] = False
        metadata = [
            {"name": name, "version": version, "requires-dist": requires}
            for (name, version), requires in list(self._declared.items())
        ]
        files = {
            "requirements.in": request.requirements,
            "constraints.in": request.constraints,
            "overrides.in": request.overrides,
            "excludes.in": request.excludes,
            "pins.txt": [f"{name}=={version}" for name, version in request.preferences.items()],
            "uv.toml": [f"index = {toml_value(indexes)}", f"dependency-metadata = {toml_value(metadata)}"],
        }
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines))

    def _command(self, cpu: Cpu) -> list[str | Path]:
        options: dict[str, str | Path | None] = {
            "--output-file": "pins.txt",
            "--constraints": "constraints.in",
            "--overrides": "overrides.in",
            "--excludes": "excludes.in",
            "--config-file": "uv.toml",
            "--cache-dir": self._downloader.cache.folder(kinds.UV),
            "--python": self._guarded_python(),
            "--python-version": self._python,
            "--python-platform": f"{cpu}-manylinux_{self._platform_glibc()}",
            "--exclude-newer": self._definition.exclude_newer,
            "--prerelease": self._definition.prerelease,
        }
        command: list[str | Path] = [uv.find_uv_bin(), "pip", "compile", "requirements.in"]
        for option, value in options.items():
            if value:
                command += [option, value]
        command += ["--no-build-isolation", "--no-python-downloads", "--system-certs"]
        return [*command, "--no-header", "--emit-index-annotation", "--color=never"]

    def _guarded_python(self) -> Path:
        """It is kept in the cache, because uv takes longer to examine a new Python than to resolve."""

        def make(folder: Path) -> None:
            venv.create(folder, symlinks=True)
            for site_packages in folder.glob("lib/*/site-packages"):
                (site_packages / "guard.pth").write_text(_GUARD)

        def is_guarded(folder: Path) -> bool:
            guards = [path.read_text() for path in folder.glob("lib/*/site-packages/guard.pth")]
            return (
                guards == [_GUARD] and (folder / "pyvenv.cfg").exists() and (folder / "bin/python").exists()
            )

        key = sha256_json([os.path.realpath(sys.executable), sys.version, _GUARD])
        return self._downloader.cache.entry(kinds.RESOLVER_PYTHON, key, make, is_guarded) / "bin/python"

    def _platform_glibc(self) -> str:
        """uv names platforms up to glibc 2.40, and none between 2.17 and 2.28 or 2.28 and 2.31."""
        minor = int(self._glibc.partition(".")[2])
        return f"2_{max(known for known in (17, 28, *range(31, 41)) if known <= minor)}"


def _anchor(link: Link) -> str:
    attributes = {"href": link.url, "data-upload-time": _LONG_AGO}
    if link.requires_python:
        attributes["data-requires-python"] = link.requires_python
    if link.yanked:
        attributes["data-yanked"] = ""
    if link.has_metadata:
        attributes["data-core-metadata"] = "true"
    text = " ".join(f'{key}="{html.escape(value)}"' for key, value in attributes.items())
    return f"<a {text}>{html.escape(link.filename)}</a>"
