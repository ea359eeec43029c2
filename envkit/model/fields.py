"""Validated value types that definitions, recipes and locks share."""

import posixpath
import re
from collections.abc import Callable
from typing import Annotated, Literal, TypeVar
from urllib.parse import urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator, StringConstraints

from envkit.in_image.common import layout, locations
from envkit.model.cuda import parse_gpu
from envkit.model.platforms import Cpu, parse_cpu
from envkit.support.errors import InputError

T = TypeVar("T")


def _as_validator(parse: Callable[[str], T]) -> Callable[[object], T]:
    def validate(value: object) -> T:
        try:
            return parse(str(value))
        except InputError as error:
            raise ValueError(f"{error.message} {error.remedy}") from None

    return validate


def _url(text: str) -> str:
    if "://" in text and not locations.is_well_formed(text):
        raise ValueError(f"this {locations.MALFORMED}")
    parts = urlsplit(text)
    if not parts.scheme or text.startswith("-") or re.search(r"[\s\x00-\x1f]", text):
        raise ValueError("expected a URL, such as https://example.org/path.")
    if parts.password or (parts.username and parts.scheme.endswith(("http", "https"))):
        raise ValueError(
            "the URL holds credentials, which would reach the lock. "
            "Put them in ~/.netrc, or in a [mirrors] entry of envkit's config."
        )
    return text


def _requirement(text: str) -> str:
    requirement = Requirement(text)
    requirement.name = canonicalize_name(requirement.name)
    if requirement.url:
        _url(requirement.url)
    return str(requirement)


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("text cannot hold a NUL character.")
    return text


def _relative(text: str) -> str:
    if text.startswith("/") or ".." in text.split("/"):
        raise ValueError("expected a relative path with no '..'.")
    return _text(text)


def _image_path(text: str) -> str:
    path = "/" + posixpath.normpath(_text(text)).lstrip("/")
    if not text.startswith("/") or ".." in text.split("/") or path == "/":
        raise ValueError("expected an absolute path in the image, with no '..', such as /etc/train.yaml.")
    for folder in ("/dev", "/proc", "/sys", "/.singularity.d", layout.ENVKIT):
        if f"{path}/".startswith(f"{folder}/"):
            raise ValueError(f"{folder} belongs to envkit or to the container's runtime.")
    return path


def _search_folder(text: str) -> str:
    if not text or ":" in text:
        raise ValueError("expected one folder, with no ':'. Give several as a list.")
    return _text(text)


def requirement_name(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


Platform = Annotated[Cpu, BeforeValidator(_as_validator(parse_cpu))]
GpuTarget = Annotated[str, AfterValidator(_as_validator(parse_gpu))]
PackageName = Annotated[str, AfterValidator(lambda name: str(canonicalize_name(name, validate=True)))]
RequirementText = Annotated[str, AfterValidator(_requirement)]
Specifier = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]
DebianName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9][A-Za-z0-9+.-]+$")]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
LabelName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._/-]*$")]
User = Annotated[
    str,
    StringConstraints(pattern=r"^([A-Za-z0-9_][A-Za-z0-9_.-]*(:[A-Za-z0-9_][A-Za-z0-9_.-]*)?)?$"),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
]
Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
Text = Annotated[str, AfterValidator(_text)]
Url = Annotated[str, AfterValidator(_url)]
RelativePath = Annotated[str, AfterValidator(_relative)]
ImagePath = Annotated[str, AfterValidator(_image_path)]
SearchFolder = Annotated[str, AfterValidator(_search_folder)]
MarkerText = Annotated[str, AfterValidator(lambda text: str(Marker(text)))]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
ProgramName = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
BuildSystem = Annotated[Literal["make", "autotools", "cmake"], AnyCase]


def _driver_version(value: object) -> str:
    if isinstance(value, float) or not re.fullmatch(r"\d{3}(\.\d+){0,2}|", str(value).strip()):
        raise ValueError('expected a driver version in quotes, such as "565" or "565.57.01".')
    return str(value).strip()


DriverVersion = Annotated[str, BeforeValidator(_driver_version)]
