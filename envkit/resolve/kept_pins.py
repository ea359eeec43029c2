"""What a resolution starts from, and keeps where it can."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from envkit.model.lock import File, Lock, Package, Source, Use
from envkit.model.platforms import Cpu

Resolved = dict[str, Package | Source]


@dataclass(frozen=True)
class Start:
    """Pins from elsewhere than the stack's own lock."""

    lock: Lock | None = None
    """The old pins, if the stack has no lock of its own."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Versions that the images get if they can. They win over the old lock's."""
    commits: Mapping[str, str] = field(default_factory=dict)
    """The commit for each git source that the old lock has not pinned."""
    projects: Sequence[Source] = ()
    """Sources that are described already, and are not fetched."""


class KeptPins:
    """What the old lock holds and `--upgrade-package` does not name."""

    def __init__(
        self,
        old: Lock | None = None,
        upgrade: Collection[str] = (),
        start: Start | None = None,
        *,
        fresh: bool = False,
        frozen: bool = False,
        users_own: Collection[str] = (),
    ) -> None:
        """With `fresh`, every pin may move. With `frozen`, no pin of an image may.

        `users_own` are the packages whose source the user gave, where the others' are a foreign lock's.
        """
        self.lock, self.upgrade, self.start = None if fresh else old, upgrade, start or Start()
        self.frozen, self.users_own = frozen, users_own
        packages, sources = (self.lock.packages, self.lock.sources) if self.lock else ((), ())
        self.wheels = [p for p in packages if p.kind == "wheel" and p.name not in upgrade]
        self.sources = [source for source in sources if source.name not in upgrade]
        self.names = {wheel.name for wheel in self.wheels} | {source.name for source in self.sources}
        recipes = self.lock.recipes if self.lock and not frozen else {}
        self.no_binary = {name for name, recipe in recipes.items() if recipe.build.no_binary}
        if self.lock and self.lock.stack.requirements:
            self.no_binary.update(self.lock.stack.requirements.no_binary_package)
        self._searched = {f"index:{name}" for name in old.stack.searched_indexes} if old else set()
        self._origins = {
            name: file.origin
            for name, file in (_files(old) if old else ())
            if file.origin.startswith("index:") or not (fresh or name in upgrade)
        }

    def origins(self, name: str, searched: Sequence[str]) -> Sequence[str]:
        """Those of the `searched` indexes that may serve a package, in order.

        A pin stays on its index, unless the definition has gained one before it. Even an upgrade does not
        leave a private index, since anyone may publish that name on the public one.
        """
        if (origin := self._origins.get(name, "")) not in searched:
            return searched
        return [*(it for it in searched[: searched.index(origin)] if it not in self._searched), origin]

    def held(self, cpu: Cpu) -> Resolved:
        """The image's packages that may not move."""
        return image_of(self.lock, cpu) if self.lock and self.frozen else {}


def image_of(lock: Lock, cpu: Cpu) -> Resolved:
    """The Python packages that envkit puts into that image."""
    wheels: Resolved = {wheel.name: wheel for wheel in lock.select(Use.image(cpu), "wheel")}
    return wheels | {source.name: source for source in lock.sources_for(cpu)}


def _files(lock: Lock) -> list[tuple[str, File]]:
    """Of the Python packages, with those from a named index last, so that they win."""
    files: list[tuple[str, File]] = [(it.name, it) for it in lock.packages if it.kind == "wheel"]
    files += [(source.name, source.archive) for source in lock.sources if source.archive]
    return sorted(files, key=lambda pair: pair[1].origin.startswith("index:"))
