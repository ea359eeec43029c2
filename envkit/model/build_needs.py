"""The table of what a source needs to build, by what its files name."""

import functools
import re
import tomllib

from envkit.model.base import Model
from envkit.model.recipe import fill
from envkit.support import shipped

_NOTHING = re.compile("(?!)")
_NOT_BUILT = re.compile(r"(?i)(^|/)(\.git|tests?|testing|examples?|samples?|benchmarks?|docs?)/")


class Library(Model):
    wheel: str
    headers: re.Pattern[str] = _NOTHING
    device_headers: re.Pattern[str] = _NOTHING
    library: re.Pattern[str] = _NOTHING
    with_torch: bool = False

    def requirement(self, cuda: str) -> str:
        major = cuda.partition(".")[0]
        return fill(self.wheel, {"cuda_major": major, "cu12": "-cu12" if major == "12" else ""})

    def is_loaded(self, name: str) -> bool:
        """Whether what names this header or library loads it when it runs."""
        return bool(self.headers.fullmatch(name) or self.library.fullmatch(name))

    def has(self, name: str) -> bool:
        return self.is_loaded(name) or bool(self.device_headers.fullmatch(name))


class DebianNeed(Model):
    names: re.Pattern[str]
    build: tuple[str, ...]
    runtime: tuple[str, ...] = ()


class Needs(Model):
    libraries: tuple[Library, ...]
    backends: dict[str, tuple[str, ...]]
    modules: dict[str, str]
    debian: tuple[DebianNeed, ...]


@functools.cache
def needs() -> Needs:
    return Needs.model_validate(tomllib.loads((shipped.DATA / "build_needs.toml").read_text()))


def is_product(path: str) -> bool:
    """Whether a relative path lies outside a project's tests, examples and documents."""
    return not _NOT_BUILT.search(path)


def switch_line(switch: str) -> str:
    """The line under a recipe's `[build]` that sets one of `Source.cuda_switches`."""
    name, _, value = switch.removeprefix("-D").partition("=")
    key = f'config-settings."cmake.define.{name}"' if switch.startswith("-D") else f"env.{name}"
    return f'{key} = "{value}"'
