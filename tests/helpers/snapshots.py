"""A Debian mirror and a snapshot archive on loopback, with the real archive's paths and answers."""

import contextlib
import functools
import hashlib
import json
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.builder.faults.harness import mirror


@functools.cache
def _sha1(data):
    return hashlib.sha1(data).hexdigest()


@dataclass
class Debian:
    url: str = ""
    states: dict = field(default_factory=dict)
    """For each date, the files that were published then, by `ORIGIN/PATH`. The mirror has the newest."""
    epochs: dict = field(default_factory=dict)
    """For a package whose version has one, such as `1:`."""
    requests: list = field(default_factory=list)

    @property
    def mirrors(self):
        origins = {origin: f"{self.url}/mirror/{origin}" for origin in ("debian", "debian-security")}
        return origins | {"debian-snapshot": f"{self.url}/snapshot"}

    def _builds(self, name):
        """The version, architecture and SHA-1 of each file of one package."""
        for files in self.states.values():
            for path, data in files.items():
                if (filename := path.rpartition("/")[2]).startswith(f"{name}_"):
                    _, version, architecture = filename.removesuffix(".deb").split("_")
                    yield self.epochs.get(name, "") + version, architecture, _sha1(data)

    def answer(self, path):
        match path.strip("/").split("/"):
            case ["mirror", *rest]:
                return self.states[max(self.states)].get("/".join(rest))
            case ["snapshot", "archive", origin, date, *rest]:
                state = max((it for it in self.states if it <= date), default=None)
                return self.states.get(state, {}).get("/".join([origin, *rest]))
            case ["snapshot", "file", sha1]:
                files = (data for state in self.states.values() for data in state.values())
                return next((data for data in files if _sha1(data) == sha1), None)
            case ["snapshot", "mr", "binary", name]:
                rows = [{"binary_version": version, "name": name} for version, _, _ in self._builds(name)]
            case ["snapshot", "mr", "binary", name, wanted, "binfiles"]:
                builds = (build for build in self._builds(name) if build[0] == wanted)
                rows = [{"architecture": architecture, "hash": sha1} for _, architecture, sha1 in builds]
            case _:
                return None
        return json.dumps({"_comment": "foo", "result": rows}, indent=1).encode() if rows else None


@contextlib.contextmanager
def running_debian():
    debian = Debian()

    def behave(asked):
        debian.requests.append(path := unquote(asked.path))
        data = debian.answer(path.partition("?")[0])
        return asked.refuse(404) if data is None else asked.send(data)

    with mirror(behave) as server:
        debian.url = server.url
        yield debian
    _sha1.cache_clear()
