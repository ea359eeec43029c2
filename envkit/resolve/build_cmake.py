"""Follows a CMake project as far as its text allows, to find what it is certain to download.

Whatever stands under a condition that only running CMake could decide is left out. A compile that then
misses a download says so.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_TOKEN = re.compile(r'#\[(=*)\[.*?\]\1\]|#[^\n]*|"(?:[^"\\]|\\.)*"|[()]|[^\s()#"]+', re.DOTALL)
_FALSE = re.compile(r"(?i)|0|off|no|false|n|ignore|.*notfound")
_PLATFORM = {"UNIX": "1", "LINUX": "1", "CMAKE_SYSTEM_NAME": "Linux"} | dict.fromkeys(
    ("WIN32", "MSVC", "MINGW", "APPLE", "ANDROID", "EMSCRIPTEN"), ""
)
_HOSTS = {"gh": "https://github.com/", "gl": "https://gitlab.com/", "bb": "https://bitbucket.org/"}
_BLOCKS = ("if", "function", "macro", "foreach", "while")

UNKNOWN = "$"
"""As a variable's value. A text with this sign in it is never taken literally."""

Command = tuple[str, list[str]]


def _commands(text: str) -> Iterator[Command]:
    name, words, depth = "", list[str](), 0
    for token in (found[0] for found in _TOKEN.finditer(text) if not found[0].startswith("#")):
        depth += (token == "(") - (token == ")")
        if token == ")" and depth == 0:
            yield name.lower(), words[1:]
            words = []
        elif depth > 0:
            words.append(token.strip('"'))
        else:
            name, depth = token, 0


def _after(words: Sequence[str], key: str) -> str:
    return words[words.index(key) + 1] if key in words[:-1] else ""


def _download(words: Sequence[str]) -> dict[str, str]:
    """From the arguments that ExternalProject, FetchContent and CPM share."""
    if len(words) == 1 and (short := re.fullmatch(r"(gh|gl|bb):([^@#]+)(?:@([^#]+))?(?:#(.+))?", words[0])):
        return {"git": f"{_HOSTS[short[1]]}{short[2]}.git", "rev": short[4] or f"v{short[3]}"}
    repository = _after(words, "GIT_REPOSITORY")
    if name := _after(words, "GITHUB_REPOSITORY"):
        repository = f"{_HOSTS['gh']}{name}.git"
    if not repository:
        return {"url": _after(words, "URL")}
    version = _after(words, "VERSION")
    return {"git": repository, "rev": _after(words, "GIT_TAG") or (version and f"v{version}") or "master"}


class Project:
    def __init__(self, source: Path, top: Path, defines: Mapping[str, str]) -> None:
        """`defines` are the variables that the command line sets."""
        self.downloads: list[dict[str, str]] = []
        self.off: list[str] = []
        """The options that stay off, outermost first."""
        self._source = source.resolve()
        self._values: dict[str, str] = {**_PLATFORM, "CMAKE_SOURCE_DIR": str(top), **defines}
        self._declared: dict[str, dict[str, str]] = {}
        self._read: set[Path] = set()
        self._follow(top / "CMakeLists.txt", top)

    def _follow(self, file: Path, folder: Path, is_reached: bool | None = True) -> None:
        """Here and below, None stands for what the text does not tell."""
        file = file.resolve()
        if file in self._read or not (file.is_relative_to(self._source) and file.is_file()):
            return
        self._read.add(file)
        # For each open block: whether its present branch runs, and whether an earlier one did.
        blocks: list[tuple[bool | None, bool | None]] = []
        places = {"CMAKE_CURRENT_SOURCE_DIR": str(folder), "CMAKE_CURRENT_LIST_DIR": str(file.parent)}
        for name, raw in _commands(file.read_text(errors="replace")):
            self._values |= places
            words = [self._expanded(word) for word in raw]
            runs = _all([is_reached, *(runs for runs, _ in blocks)])
            if name in _BLOCKS:
                blocks.append((self._truth(words) if name == "if" else None, False))
            elif name in ("elseif", "else") and blocks:
                earlier = _any(blocks.pop())
                blocks.append((_all([_not(earlier), name == "else" or self._truth(words)]), earlier))
            elif name.startswith("end") and name[3:] in _BLOCKS:
                blocks = blocks[:-1]
            elif runs is False:
                continue
            elif name == "return":
                is_reached = False if runs else None
            elif name == "add_subdirectory" and words:
                self._follow(folder / words[0] / "CMakeLists.txt", folder / words[0], runs)
            elif name == "include" and words:
                for path in (words[0], f"{words[0]}.cmake", f"cmake/{words[0]}.cmake"):
                    self._follow(folder / path, folder, runs)
            elif name in ("set", "option") and words:
                self._assign(name, words, runs)
            elif runs and words:
                self._run(name, words, folder)

    def _assign(self, name: str, words: list[str], runs: bool | None) -> None:
        value = "".join(words[2:3] if name == "option" else words[1:2])
        if name == "option" or ("CACHE" in words and "FORCE" not in words):
            if words[0] in self._values:
                return
            self.off += [words[0]] if _FALSE.fullmatch(value) else []
        self._values[words[0]] = value if runs else UNKNOWN + words[0]

    def _run(self, name: str, words: list[str], folder: Path) -> None:
        if name == "project":
            self._values["PROJECT_SOURCE_DIR"] = str(folder)
        elif name == "fetchcontent_declare":
            # With FIND_PACKAGE_ARGS, an installed copy may do.
            self._declared.setdefault(
                words[0].lower(), {} if "FIND_PACKAGE_ARGS" in words else _download(words)
            )
        elif name in ("fetchcontent_makeavailable", "fetchcontent_populate"):
            for word in words:
                self._add(self._declared.get(word.lower(), {}))
        elif name in ("externalproject_add", "cpmaddpackage"):
            self._add(_download(words))
        elif name == "file" and words[0] == "DOWNLOAD":
            self._add({"url": "".join(words[1:2])})

    def _add(self, download: dict[str, str]) -> None:
        is_remote = re.match(r"(https?|git)://", download.get("git") or download.get("url", ""))
        if is_remote and not any("$" in it for it in download.values()) and download not in self.downloads:
            self.downloads.append(download)

    def _expanded(self, word: str) -> str:
        return re.sub(r"\$\{(\w+)\}", lambda found: self._values.get(found[1], found[0]), word)[:4096]

    def _truth(self, words: Sequence[str]) -> bool | None:
        for operator, join in (("OR", _any), ("AND", _all)):
            depth = 0
            for at, word in enumerate(words):
                depth += (word == "(") - (word == ")")
                if word == operator and not depth:
                    return join([self._truth(words[:at]), self._truth(words[at + 1 :])])
        match words:
            case ["NOT", *rest]:
                return _not(self._truth(rest))
            case ["(", *inner, ")"]:
                return self._truth(inner)
            case ["EXISTS", path] if "$" not in path:
                is_own = Path(path).resolve().is_relative_to(self._source)
                return Path(path).exists() if is_own else None
            case ["EXISTS", path] if re.search(r"(?i)BINARY_DIR|DOWNLOAD", path):
                return False
            case [name, "STREQUAL", text] if "$" not in self._values.get(name, "$") + text:
                return self._values[name] == self._values.get(text, text)
            case [name] if "$" not in self._values.get(name, "$"):
                return not _FALSE.fullmatch(self._values[name])
        return None


def _not(value: bool | None) -> bool | None:
    return None if value is None else not value


def _all(values: Sequence[bool | None]) -> bool | None:
    if False in values:
        return False
    return None if None in values else True


def _any(values: Sequence[bool | None]) -> bool | None:
    return _not(_all([_not(value) for value in values]))
