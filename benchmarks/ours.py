"""envkit's side, through its command line."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.meter import Ran, Usage, metering, run
from envkit.model.lock_file import read_lock

PROGRAM = Path(sys.executable).with_name("envkit")
CPU = "x86_64"
SOURCE = "causal-conv1d"
OLD_PIN, NEW_PIN = "einops==0.8.0", "einops==0.8.1"


def define(path: Path, pin: str, more: str = "") -> Path:
    """Writes the benchmarks' stack, with this pin and any `more` lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(Path(__file__).with_name("stack.toml").read_text().replace(OLD_PIN, pin) + more)
    return path


@dataclass
class Build:
    usage: Usage
    sif: Path
    digest: str
    compiled: list[str]


def _logged_seconds(start: str, log: str) -> float:
    times = re.findall(rf"^{start}.* in (?:(\d+) min )?([\d.]+) s$", log, re.MULTILINE)
    return sum(int(minutes or 0) * 60 + float(seconds) for minutes, seconds in times)


class Envkit:
    def __init__(self, folder: Path, downloads: Path) -> None:
        """The cache `downloads` locks and fetches. Builds get a new cache, with only its downloaded files."""
        self.folder, self._downloads, self.cache = folder, downloads, folder / "cache"

    def run(self, *arguments: object, cache: Path | None = None) -> Ran:
        return run(PROGRAM, *arguments, env={"ENVKIT_CACHE_DIR": str(cache or self.cache)})

    def lock(self, stack: Path) -> Ran:
        return self.run("lock", stack, cache=self._downloads)

    def fetch(self, stack: Path | str, cpu: str, *, with_wheels: bool = False) -> None:
        """For `with_wheels`, which also brings the compiled wheels, `stack` must be a lock."""
        self.run("build", stack, "--platform", cpu, "--fetch-only", cache=self._downloads)
        (blobs := self.cache / "v1/blobs").mkdir(parents=True, exist_ok=True)
        for blob in self._downloads.glob("v1/blobs/[!.]*"):
            if not (blobs / blob.name).exists():
                os.link(blob, blobs / blob.name)
        if with_wheels:
            sources = (f"--compile-only={it.name}" for it in read_lock(Path(stack)).sources)
            ran = self.run("build", stack, "--platform", cpu, *sources, "--json", cache=self._downloads)
            for entry in (Path(wheel).parent for wheel in json.loads(ran.output)["wheels"].values()):
                shutil.copytree(entry, self.cache / "v1/wheels" / entry.name, dirs_exist_ok=True)

    def build(self, stack: Path | str, cpu: str, *, relock: bool = False, compression: str = "gzip") -> Build:
        options = ["--format=sif", "--compression", compression, "--json", "--out", self.folder]
        with metering(self.folder) as usage:
            locking = self.lock(Path(stack)).seconds if relock else 0
            ran = self.run("build", stack, "--platform", cpu, *options)
        print(ran.errors, file=sys.stderr)
        result = json.loads(ran.output)
        sif = Path(result["images"][0]["path"])
        compiling = _logged_seconds("Compiled", ran.errors)
        packing = _logged_seconds("(?:Compressed|Wrote)", ran.errors.rpartition("Assembled")[2])
        rest = usage.wall - locking - compiling - packing
        usage.phases = {"lock": locking, "compile": compiling, "assembly": rest, "packing": packing}
        usage.size, usage.own_memory, usage.own_cpu = sif.stat().st_size, ran.peak, ran.cpu
        return Build(usage, sif, result["images"][0]["digest"], result["compiled"])

    def objects(self) -> dict[Path, int]:
        """What ccache has stored. It writes a result for each file that it has to compile."""
        files = (path for path in self.cache.glob("v1/tmp/ccache/**/*R") if path.is_file())
        return {path: path.stat().st_ino for path in files}
