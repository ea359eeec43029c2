"""An existing virtual or conda environment, read from its files. Its Python is never started."""

import json
import re
from importlib.metadata import Distribution
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.direct_url import DirectUrl, DirectUrlValidationError
from packaging.direct_url import VcsInfo as Vcs
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from envkit.importers.draft import Draft
from envkit.model.foreign import parse_requirement
from envkit.support.files import read_text


def site_packages(folder: Path) -> Path | None:
    found = sorted(
        path for path in folder.glob("lib/python3.*/site-packages") if not path.parent.is_symlink()
    )
    return next((path for path in (*found, folder / "Lib/site-packages") if path.is_dir()), None)


def read_venv(folder: Path, site: Path, draft: Draft) -> None:
    config = read_text(folder / "pyvenv.cfg").lower() if (folder / "pyvenv.cfg").is_file() else ""
    if found := re.search(r"(?m)^\s*version(?:_info)?\s*=\s*(3\.\d+\.\d+)", config):
        draft.require_python(f"=={found[1]}", "the environment's Python")
    elif found := re.fullmatch(r"python(3\.\d+)", site.parent.name):
        draft.require_python(f"=={found[1]}.*", "the environment's Python")
    installed: dict[str, Distribution] = {}
    for path in sorted((*site.glob("*.dist-info"), *site.glob("*.egg-info"))):
        distribution: Distribution = Distribution.at(path)
        if _is_readable(distribution):
            installed.setdefault(canonicalize_name(distribution.name), distribution)
        else:
            draft.left_out(path.name, "its metadata is damaged.")
    installed.pop("pip", None)
    draft.target.suggest_wheels(
        (d.read_text("WHEEL") or "" for d in installed.values()), "the installed wheels"
    )
    for name, distribution in installed.items():
        version = "" if _take_source(name, distribution, draft) else f"=={distribution.version}"
        draft.dependencies.append(parse_requirement(name + version, site))
    _keep_forced_versions(installed, draft)
    for link in sorted(site.glob("*.egg-link")):
        draft.left_out(link.stem, "it was installed by `setup.py develop`. Give it a `path` under [sources].")
    if (site / "torch/version.py").is_file():
        found = re.search(r"(?m)^cuda\b.*= *['\"](\d+\.\d+)", read_text(site / "torch/version.py"))
        draft.stated_cuda = (found[1], "the installed torch") if found else None
    if re.search(r"include-system-site-packages\s*=\s*true", config):
        draft.left_out(
            "the system's site-packages", "the environment also sees them. Add those that you use."
        )
    if (folder / "conda-meta").is_dir():
        draft.left_out("conda packages that are not Python's", "add any that you use to conda-packages.")


def _is_readable(distribution: Distribution) -> bool:
    try:
        Requirement(f"{distribution.metadata['Name'] or ''}=={distribution.metadata['Version']}")
    except (ValueError, TypeError, KeyError, OSError):
        return False
    return True


def _take_source(name: str, distribution: Distribution, draft: Draft) -> bool:
    """True if a source decides the version. conda's record is of the folder in which it built the package."""
    text = distribution.read_text("direct_url.json")
    if not text or (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return False
    try:
        origin = DirectUrl.from_dict(json.loads(text))
    except (ValueError, AttributeError, RecursionError, DirectUrlValidationError):
        draft.lose(name, "its direct_url.json is damaged.")
        return False
    vcs: Vcs | None = origin.vcs_info
    if vcs and vcs.vcs != "git":
        draft.lose(name, f"envkit reads git repositories, not {vcs.vcs}.")
        return False
    source = {"url": origin.url}
    if vcs:
        source = {"git": origin.url, "rev": vcs.commit_id}
    elif origin.url.startswith("file:"):
        source = {"path": unquote(urlsplit(origin.url).path)}
    return draft.from_source(name, source | {"subdirectory": origin.subdirectory or ""}, Path())


def _keep_forced_versions(installed: dict[str, Distribution], draft: Draft) -> None:
    """pip lets a version stay that another package rejects. A resolver does so only for an override."""
    forced: dict[str, str] = {}
    for name, distribution in installed.items():
        for text in distribution.requires or ():
            try:
                needed = Requirement(text)
            except InvalidRequirement:
                continue
            other = canonicalize_name(needed.name)
            applies = other in installed and draft.target.holds(needed.marker)
            if applies and not needed.specifier.contains(installed[other].version, prereleases=True):
                forced.setdefault(other, f"{name} asks for {needed.specifier}")
    for name, reason in forced.items():
        draft.overrides.append(Requirement(f"{name}=={installed[name].version}"))
        draft.changed(name, f"its version is an override, because {reason}.")
