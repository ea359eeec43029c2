"""Installs a wheel into the image's virtual environment as uv would, for any CPU and without its Python."""

import base64
import configparser
import csv
import hashlib
import io
import posixpath
import re
import zipfile
from pathlib import Path

from ..common import layout
from .archives import ArchiveError, Destination, clean

MAX_METADATA = 64 * 2**20
"""The limit for RECORD and entry_points.txt, which are read into memory."""

_VENV = layout.VENV.lstrip("/")
_DATA = re.compile(r"[^/]+\.data/(purelib|platlib|scripts|data|headers)/(.+)")
_PYTHON_SHEBANG = re.compile(rb"\A#!python[^\r\n]*(\r\n?|\n|\Z)")
_SCRIPT = """\
#!{python}
import sys
from {module} import {head}
if __name__ == "__main__":
    sys.exit({function}())
"""


def dist_info(wheel: zipfile.ZipFile) -> str:
    for name in wheel.namelist():
        if found := re.fullmatch(r"([^/]+\.dist-info)/WHEEL", name):
            return found[1]
    raise ArchiveError("it is not a wheel: it has no .dist-info/WHEEL")


def install_wheel(archive: Path, destination: Destination, site_packages: str, only: str = "") -> None:
    site = site_packages.lstrip("/")
    with zipfile.ZipFile(archive) as wheel:
        info = dist_info(wheel)
        scheme = {
            "purelib": site,
            "platlib": site,
            "scripts": f"{_VENV}/bin",
            "data": _VENV,
            "headers": f"{_VENV}/include/site/{site.split('/')[-2]}/{info.partition('-')[0]}",
        }

        def target(name: str) -> str:
            data = _DATA.fullmatch(name)
            path = f"{scheme[data[1]]}/{data[2]}" if data else f"{site}/{name}"
            # In a virtual environment, lib64 is a link to lib.
            return re.sub(f"^{_VENV}/lib64(?=/|$)", f"{_VENV}/lib", path)

        declared, entry_points = _declared_files(wheel, info), _entry_point_scripts(wheel, info)
        names = _file_names(wheel, only)
        paths = {name: target(name) for name in names}
        destination.extract_zip(wheel, paths.get)
        for name in _empty_folders(wheel, only):
            destination.folder(target(name))
    if any(_in_data_folder(name, "data", "lib64/") for name in names):
        destination.place(f"{_VENV}/lib64").symlink_to("lib")
    installed = {path: declared.get(name, ["", ""]) for name, path in paths.items()}

    def write(path: str, content: bytes, executable: bool = False) -> None:
        destination.write(path, content, executable)
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        installed[path] = [f"sha256={digest}", str(len(content))]

    for path in (path for name, path in paths.items() if _in_data_folder(name, "scripts")):
        script = (destination.root / path).read_bytes()
        write(path, _PYTHON_SHEBANG.sub(f"#!{layout.PYTHON}\n".encode(), script), executable=True)
    for name, script_text in entry_points.items():
        write(f"{_VENV}/bin/{name}", script_text.encode(), executable=True)
    write(f"{site}/{info}/INSTALLER", b"envkit\n")
    record = io.StringIO()
    listing = sorted(
        [posixpath.relpath(f"/{path}", site_packages), *rest] for path, rest in installed.items()
    )
    csv.writer(record, lineterminator="\n").writerows(listing)
    destination.write(f"{site}/{info}/RECORD", record.getvalue().encode())


def _in_data_folder(name: str, kind: str, prefix: str = "") -> bool:
    data = _DATA.fullmatch(name)
    return bool(data and data[1] == kind and data[2].startswith(prefix))


def _file_names(wheel: zipfile.ZipFile, only: str) -> list[str]:
    """The files to install. envkit writes its own bytecode, so the wheel's is left out."""
    names = (clean(name) for name in wheel.namelist() if not name.endswith("/"))
    return [
        name
        for name in names
        if re.fullmatch(only or ".+", name) and not (name.endswith(".pyc") and "__pycache__/" in name)
    ]


def _empty_folders(wheel: zipfile.ZipFile, only: str) -> list[str]:
    folders = {
        clean(name) for name in wheel.namelist() if name.endswith("/") and re.fullmatch(only or ".*", name)
    }
    for name in _file_names(wheel, only) if folders else ():
        while name := posixpath.dirname(name):
            folders.discard(name)
    not_installed = re.compile(r"|[^/]+\.data(/[^/]+)?|(.*/)?__pycache__")
    return sorted(name for name in folders if not not_installed.fullmatch(name))


def _read_metadata(wheel: zipfile.ZipFile, name: str) -> str:
    try:
        if wheel.getinfo(name).file_size > MAX_METADATA:
            raise ArchiveError(f"{name} is past the limit of {MAX_METADATA >> 20} MiB")
        with wheel.open(name) as stream:
            return stream.read(MAX_METADATA).decode("utf-8-sig")
    except KeyError:
        raise ArchiveError(f"it has no {name}") from None
    except UnicodeDecodeError:
        raise ArchiveError(f"{name} is not UTF-8 text") from None


def _declared_files(wheel: zipfile.ZipFile, info: str) -> dict[str, list[str]]:
    """The hash and size of each file, as RECORD gives them."""
    try:
        rows = csv.reader(io.StringIO(_read_metadata(wheel, f"{info}/RECORD"), newline=""))
        return {row[0]: row[1:] for row in rows if row}
    except csv.Error as error:
        raise ArchiveError(f"{info}/RECORD cannot be read: {error}") from None


class _EntryPoints(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _entry_point_scripts(wheel: zipfile.ZipFile, info: str) -> dict[str, str]:
    file = f"{info}/entry_points.txt"
    if file not in wheel.namelist():
        return {}
    parser = _EntryPoints(delimiters="=", interpolation=None, strict=False)
    try:
        parser.read_file(io.StringIO(_read_metadata(wheel, file), newline=None), file)
    except (configparser.Error, AttributeError) as error:
        # configparser raises AttributeError for an indented line after one that it could not parse.
        raise ArchiveError(f"{file} cannot be read: {' '.join(str(error).split())[:200]}") from None
    scripts = {}
    for section in ("console_scripts", "gui_scripts"):
        for name, target in parser.items(section) if parser.has_section(section) else ():
            if found := re.match(r"([\w.]+)\s*:\s*((\w+)[\w.]*)", target):
                module, function, head = found.groups()
                scripts[name] = _SCRIPT.format(
                    python=layout.PYTHON, module=module, head=head, function=function
                )
    return scripts
