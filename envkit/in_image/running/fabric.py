"""The fast network that a machine has, read from sysfs. `doctor` and jobs both go by this."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_AMAZON = "0x1d0f"
_LINK_LAYERS = {"InfiniBand": "infiniband", "Ethernet": "roce"}
_NETWORKS = {"none": "tcp", "roce": "infiniband"}
_TITLES = {"slingshot": "Slingshot", "efa": "EFA", "infiniband": "InfiniBand", "roce": "RoCE"}
"""On a machine with several, the first of these counts."""


@dataclass(frozen=True)
class Port:
    kind: str
    device: str
    active: bool = True
    rate: str = ""

    @property
    def network(self) -> str:
        """Its kind as a value of `--network`."""
        return _NETWORKS.get(self.kind, self.kind)


@dataclass(frozen=True)
class Fabric:
    kind: str = "none"
    """`infiniband`, `roce`, `slingshot`, `efa` or `none`."""
    ports: tuple[Port, ...] = ()

    @property
    def network(self) -> str:
        """Its name as a value of `--network`."""
        return _NETWORKS.get(self.kind, self.kind)

    @property
    def active(self) -> list[Port]:
        return [port for port in self.ports if port.active]

    def describe(self) -> str:
        counts = Counter((port.kind, port.rate if port.active else "down") for port in self.ports)
        parts = (f"{count} x {_TITLES[kind]} {rate}".strip() for (kind, rate), count in counts.items())
        return ", ".join(parts) or "none"


def read_fabric(top: Path = Path("/")) -> Fabric:
    ports = [Port("slingshot", path.name) for path in sorted(top.glob("sys/class/cxi/cxi*"))]
    for port in sorted(top.glob("sys/class/infiniband/*/ports/*")):
        card = port.parents[1]
        is_efa = _text(card / "device/vendor") == _AMAZON
        if kind := "efa" if is_efa else _LINK_LAYERS.get(_text(port / "link_layer")):
            rate = _text(port / "rate").partition(" (")[0].strip()
            ports.append(Port(kind, card.name, "ACTIVE" in _text(port / "state"), rate))
    active = {port.kind for port in ports if port.active}
    return Fabric(next((kind for kind in _TITLES if kind in active), "none"), tuple(ports))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
