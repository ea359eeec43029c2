"""The package lists of apt repositories, and the packages that some names need."""

import gzip
import lzma
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from debian.deb822 import Deb822, PkgRelation
from debian.debian_support import Version, version_compare

from envkit.model.lock import File
from envkit.support.errors import FetchError, InputError
from envkit.support.wording import did_you_mean

Fields = dict[str, str]
Need = tuple[str, tuple[str, str] | None]
"""A name, and perhaps an operator with a version."""

_COMPARISONS = {"<<": (-1,), "<=": (-1, 0), "=": (0,), ">=": (0, 1), ">>": (1,), "<": (-1, 0), ">": (0, 1)}
_KEPT = ("Package", "Version", "Filename", "Size", "SHA256", "Pre-Depends", "Depends")


def needs(fields: Mapping[str, str]) -> list[list[Need]]:
    """Each requirement, as its alternatives."""
    text = ", ".join(filter(None, (fields.get("Pre-Depends"), fields.get("Depends"))))
    relations = PkgRelation.parse_relations(text) if text else []
    return [[(option["name"], option["version"]) for option in options] for options in relations]


def admits(need: Need, version: str) -> bool:
    return not need[1] or version_compare(version, need[1][1]) in _COMPARISONS.get(need[1][0], ())


def is_skipped(name: str, skip: Sequence[str]) -> bool:
    return name.removesuffix("-cross").removesuffix("-arm64").removesuffix("-amd64") in skip


def _text(file: File, path: Path) -> str:
    data = path.read_bytes()
    try:
        if file.path.endswith((".xz", ".gz")):
            data = lzma.decompress(data) if file.path.endswith(".xz") else gzip.decompress(data)
    except (lzma.LZMAError, zlib.error, OSError, EOFError) as error:
        raise FetchError(f"Cannot read {file.path} of {file.origin}: {error}.") from None
    return data.decode(errors="replace")


class Index:
    """Paragraphs are parsed only when needed: parsing all 60,000 would take a quarter of a minute."""

    def __init__(self, lists: Iterable[tuple[File, Path]], architecture: str) -> None:
        self._paragraphs: dict[str, list[tuple[str, str]]] = {}
        self._providers: dict[str, list[str]] = {}
        # A flat repository lists all its CPUs together.
        wanted = (f"\nArchitecture: {architecture}\n", "\nArchitecture: all\n")
        for file, path in lists:
            for text in _text(file, path).split("\n\n"):
                paragraph = f"\n{text}\n"
                if wanted[0] in paragraph or wanted[1] in paragraph:
                    name = paragraph.partition("\nPackage: ")[2].partition("\n")[0]
                    self._paragraphs.setdefault(name, []).append((file.origin, paragraph))
                    provides = paragraph.partition("\nProvides: ")[2].partition("\n")[0]
                    for virtual in re.findall(r"(?:^|, )([^ ,]+)", provides):
                        self._providers.setdefault(virtual, []).append(name)

    def versions(self) -> dict[str, str]:
        """The newest of each package."""
        return {
            name: max(
                (text.partition("\nVersion: ")[2].partition("\n")[0] for _, text in listed), key=Version
            )
            for name, listed in self._paragraphs.items()
        }

    def _best(self, name: str, options: Sequence[Need]) -> Fields:
        """The newest version that fits. Debian lists one or two, and other repositories many."""
        versions = []
        for origin, text in self._paragraphs[name]:
            fields = {key: value for key, value in Deb822(text).items() if key in _KEPT}
            if lacking := [key for key in _KEPT[:5] if key not in fields]:
                raise InputError(f"{origin} lists {name} with no {lacking[0]}.", remedy="Tell its owner.")
            versions.append(fields | {"origin": origin})
        bounds = [need for need in options if need[0] == name]
        return max(
            versions, key=lambda it: (all(admits(n, it["Version"]) for n in bounds), Version(it["Version"]))
        )

    def closure(self, names: Sequence[str], skip: Sequence[str], where: str) -> list[Fields]:
        """Each package's fields, with `origin`, and `requires` for the packages that met its needs."""
        chosen: dict[str, Fields] = {}
        pending: list[tuple[str, list[Need]]] = [("", [(name, None)]) for name in names]
        for user, options in pending:
            named = [name for name, _ in options]
            providers = [real for name in named for real in sorted(self._providers.get(name, ()))]
            candidates = [name for name in (*named, *providers) if name in self._paragraphs]
            if not user and not candidates:
                raise InputError(
                    f"system-packages: Debian {where} has no package '{named[0]}'."
                    + did_you_mean(named[0], (name for name in self._paragraphs if name[:3] == named[0][:3])),
                    remedy="Use the name of a binary package in Debian's main component, "
                    "or add its repository to `apt-repositories`.",
                )
            present = [name for name in candidates if name in chosen] if user else []
            if not present and (not candidates or (user and any(is_skipped(name, skip) for name in named))):
                continue
            name = (present or candidates)[0]
            if user:
                chosen[user]["requires"] += f" {name}"
            if name not in chosen:
                chosen[name] = self._best(name, options) | {"requires": ""}
                pending += [(name, alternatives) for alternatives in needs(chosen[name])]
        return [chosen[name] for name in sorted(chosen)]
