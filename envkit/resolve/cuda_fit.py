"""Makes a resolution follow the stack's `cuda`: first torch's build, then NVIDIA's toolkit wheels.

A package's metadata rarely says which CUDA it is for, so uv takes the newest of everything. Each function
here looks at uv's answer and asks again. What the packages insist on is left for the refusals to judge.
"""

import datetime
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envkit.diagnose.refusals.cuda_faults import labelled_cuda, wheel_cuda
from envkit.model import cuda as cuda_table
from envkit.model.lock import Package
from envkit.resolve import index_files
from envkit.resolve.file_choice import FileChoice
from envkit.resolve.uv import Pin, Request
from envkit.store.downloads import Downloader
from envkit.support.errors import InputError

_CONTEMPORARY = datetime.timedelta(days=365)
"""To suit a torch, a package may go back to a release this much older than that torch, and no further."""


@dataclass
class CudaFit:
    cuda: str
    files: FileChoice
    downloader: Downloader
    solve: Callable[[Request], list[Pin]]

    def fit_torch(self, request: Request, pins: list[Pin], allowed: SpecifierSet) -> list[Pin]:
        """Pins with the newest torch for the stack's CUDA, or else for an earlier one of that major.

        If the other packages accept neither, `pins` come back as they are.
        """
        torch = next((pin for pin in pins if pin.name == "torch"), None)
        if not torch or (present := self._torch_cuda(torch)) in (self.cuda, None):
            return pins
        builds = self._torch_builds(torch, allowed)
        usable = [cuda for cuda in builds.values() if cuda and self._can_run(cuda)]
        wanted = max(usable, key=Version, default=present)
        if wanted == present:
            return pins
        newest = next(version for version, cuda in builds.items() if cuda == wanted)
        unfit = {torch.version, *(version for version, cuda in builds.items() if cuda != wanted)}
        if Version(Version(newest).public) > Version(Version(torch.version).public):
            # An older release that accepts a newer torch was not made for it. It only lacks the upper bound.
            floors = [
                f"{it.name}>={Version(it.version).public}" for it in _dependents(pins, "torch") if it.origin
            ]
        else:
            floors = self._floors(pins, torch._replace(version=newest))
        while True:
            constraints = [*request.constraints, *floors, *(f"torch!={version}" for version in sorted(unfit))]
            try:
                fitted = self.solve(replace(request, constraints=constraints))
            except InputError:
                return pins
            torch = next((pin for pin in fitted if pin.name == "torch"), None)
            if torch and self._torch_cuda(torch) == wanted:
                return fitted
            if not torch or "+" not in torch.version or torch.version in unfit:
                return pins
            unfit.add(torch.version)

    def _can_run(self, cuda: str) -> bool:
        return Version(cuda).major == Version(self.cuda).major and Version(cuda) <= Version(self.cuda)

    def _torch_cuda(self, torch: Pin) -> str | None:
        if (cuda := labelled_cuda(torch.version)) is not None:
            return cuda
        wheel = self.files.choose(torch)
        return wheel_cuda(wheel, self.downloader) if isinstance(wheel, Package) else None

    def _torch_builds(self, torch: Pin, allowed: SpecifierSet) -> dict[str, str | None]:
        """The CUDA of each release, newest first, as far as one that is not too new.

        A build with no label must be opened to tell. A later one of those is never for an earlier CUDA.
        """
        builds = {}
        for version in map(str, allowed.filter(self.files.releases("torch", torch.origin))):
            cuda = builds[version] = self._torch_cuda(torch._replace(version=version))
            if "+" not in version and (not cuda or Version(cuda) <= Version(self.cuda)):
                break
        return builds

    def _floors(self, pins: Sequence[Pin], torch: Pin) -> list[str]:
        """Without these, uv would go back to releases so old that they accept any torch."""
        released = index_files.upload_time(self.files.releases("torch", torch.origin)[Version(torch.version)])
        if not released:
            return []
        floors = []
        for pin in _dependents(pins, "torch"):
            if pin.origin:
                links = self.files.links(pin.origin, pin.name)
                recent = index_files.versions_since(links, released - _CONTEMPORARY)
                floors.append(f"{pin.name}>={min([Version(pin.version), *recent]).public}")
        return floors

    def fit_toolkit(self, request: Request, pins: list[Pin]) -> list[Pin]:
        """Moves NVIDIA's wheels back to the stack's toolkit, or to the nearest that the packages accept.

        Only those wheels move, and an old lock's pins stay.
        """
        wanted = Version(self.cuda)
        fixed = [f"{pin.name}=={pin.version}" for pin in pins if not _toolkit_of(pin)]
        constraints = [*request.constraints, *fixed]
        movable = [pin for pin in pins if request.preferences.get(pin.name) != pin.version]
        moving = _later_than(wanted, movable)
        toolkits = sorted(map(Version, cuda_table.table().toolkits))
        for toolkit in (it for it in toolkits if it >= wanted and it.major == wanted.major):
            if not moving:
                break
            present = {pin.name: pin.version for pin in pins}
            preferences = present | self._newest_in(toolkit, moving)
            if preferences != present:
                pins = self.solve(replace(request, constraints=constraints, preferences=preferences))
            movable = [pin for pin in pins if request.preferences.get(pin.name) != pin.version]
            moving = _with_companions(_later_than(toolkit, movable), movable)
        return pins

    def _newest_in(self, toolkit: Version, pins: Sequence[Pin]) -> dict[str, str]:
        newest = {}
        for pin in pins:
            for version in self.files.releases(pin.name, pin.origin):
                found = cuda_table.toolkit_of(pin.name, str(version))
                if found and found.major == toolkit.major and found <= toolkit and not version.is_prerelease:
                    newest[pin.name] = str(version)
                    break
        return newest


def _toolkit_of(pin: Pin) -> Version | None:
    return cuda_table.toolkit_of(pin.name, pin.version)


def _later_than(toolkit: Version, pins: Sequence[Pin]) -> list[Pin]:
    """A binding of a later major counts too, since it has one name for all of them."""

    def is_later(pin: Pin) -> bool:
        found = _toolkit_of(pin)
        if not found or found <= toolkit:
            return False
        return found.major == toolkit.major or not pin.name.startswith("nvidia-")

    return list(filter(is_later, pins))


def _with_companions(late: Sequence[Pin], pins: Sequence[Pin]) -> list[Pin]:
    """A wheel that must come from a later toolkit takes the rest of its group along, and the linker."""
    wheels = cuda_table.table().wheels
    components = {cuda_table.component(pin.name) for pin in late}
    for group in (wheels.libraries, wheels.compiler):
        if components.intersection(group):
            components.update(group, wheels.linker)
    return [pin for pin in pins if cuda_table.component(pin.name) in components]


def _dependents(pins: Sequence[Pin], name: str) -> list[Pin]:
    """The pins that require the package, directly or through others."""
    by_name, names = {pin.name: pin for pin in pins}, [name]
    for current in names:
        names += [it for it in by_name[current].required_by if it in by_name and it not in names]
    return [by_name[it] for it in names[1:]]
