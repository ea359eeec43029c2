"""The table of what other ecosystems call things."""

import functools
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.utils import canonicalize_name

from envkit.model.base import Model


class Torch(Model):
    index: str
    family: tuple[str, ...]
    companions: tuple[str, ...]
    only_in_containers: tuple[str, ...]
    pinned_by: tuple[str, ...]


class Conda(Model):
    channels: tuple[str, ...]
    cuda: tuple[str, ...]
    only_in_exports: tuple[str, ...]
    native: tuple[str, ...]
    programs: tuple[str, ...]
    python: dict[str, str]
    debian: dict[str, str]


class Variables(Model):
    for_installing: tuple[str, ...]
    set_by_envkit: tuple[str, ...]
    search_paths: tuple[str, ...]
    standard_folders: tuple[str, ...]
    replaced_folders: tuple[str, ...]
    gpu_targets: tuple[str, ...]


class Apt(Model):
    provided: tuple[str, ...]
    nvidias: tuple[str, ...]
    renamed: dict[str, str]


class BaseImage(Model):
    match: str
    python: str = ""
    cuda: str = ""
    usual_python: str = ""
    torch_cuda: str = ""
    dependencies: str = ""
    workdir: str = ""
    date: str = ""
    note: str = ""
    is_any_image: bool = False


class Options(Model):
    harmless: str
    others: str = ""


class Known(Model):
    default_python: str
    default_gpus: tuple[str, ...]
    torch: Torch
    conda: Conda
    repositories: dict[str, str]
    unread: dict[str, str]
    unread_tool_tables: tuple[str, ...]
    installers: tuple[str, ...]
    container_folders: tuple[str, ...]
    standard_folders: tuple[str, ...]
    other_lists: tuple[str, ...]
    variables: Variables
    apt: Apt
    options: dict[str, Options]
    base_image: tuple[BaseImage, ...]
    releases: dict[str, dict[str, str]]


@functools.cache
def known() -> Known:
    return Known.model_validate(tomllib.loads(Path(__file__).with_suffix(".toml").read_text()))


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def package_of_repository(url: str) -> str:
    name = canonicalize_name(url.rstrip("/").rpartition("/")[2].removesuffix(".git"))
    return known().repositories.get(name, name)


def comes_with_torch(name: str) -> bool:
    return matches(name, (*known().torch.family, *known().torch.companions))
