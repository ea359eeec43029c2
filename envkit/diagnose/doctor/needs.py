"""What a stack or an image asks of a machine."""

from collections.abc import Iterable
from dataclasses import dataclass

from envkit.diagnose.drivers import DriverNeeds
from envkit.in_image.common import compat
from envkit.model.image_info import ImageInfo
from envkit.model.platforms import Cpu


@dataclass(frozen=True)
class Needs:
    platforms: tuple[Cpu, ...]
    cuda: str
    gpus: tuple[str, ...]
    compiles: bool = True
    """Whether it holds code that was compiled for `gpus` alone. Assumed, until a lock says otherwise."""
    allow: tuple[str, ...] = ()
    jit_caches: tuple[str, ...] | None = None
    """The variables that move its kernel caches, if a lock has said."""
    glibc: str = ""
    download_size: int = 0
    driver: str = ""
    """The driver of the newest toolkit that it has a part of."""
    compat: str = ""
    """The driver branches that its forward-compatibility libraries serve."""
    trimmed: bool = False
    packages: frozenset[str] | None = None
    """The names of all its packages, if a lock has said and there is no base image."""
    compression: str = ""
    """Of a SIF or a squashfs."""

    @property
    def of_driver(self) -> DriverNeeds:
        return DriverNeeds(self.cuda, self.driver, self.compat)

    def may_have(self, prefixes: Iterable[str]) -> bool:
        """Whether it has a package whose name starts so. Assumed, until a lock says otherwise."""
        return self.packages is None or any(name.startswith(tuple(prefixes)) for name in self.packages)

    @staticmethod
    def of_image(info: ImageInfo) -> "Needs":
        return Needs(
            (info.platform,),
            info.cuda,
            info.gpus,
            bool(info.compiled),
            info.allow,
            info.jit_caches,
            driver=info.driver,
            compat=info.env.get(compat.DRIVERS, ""),
            trimmed=info.trimmed,
        )
