"""Runs envkit and the peer in turn: python -m benchmarks.compare FOLDER

It needs an idle x86_64 machine, root, 45 GB free in FOLDER and /tmp, and dockerd, a docker client with
BuildKit, apptainer, mmdebstrap and micromamba. It writes FOLDER/results.json after each figure.
"""

import argparse
import itertools
import json
import shutil
import statistics
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from benchmarks.meter import first_import, run
from benchmarks.ours import CPU, NEW_PIN, OLD_PIN, SOURCE, Envkit, define
from benchmarks.peer import Peer, make_python, uv_relock
from envkit.in_image.root.archives import unpack_source
from envkit.model.lock import Lock
from envkit.model.lock_file import read_lock
from tests.helpers import engines

ADDED = ("six", "inflection", "tabulate", "toolz", "cycler")
PINS = ("einops==0.5.0", "einops==0.6.0", "einops==0.6.1", "einops==0.7.0", NEW_PIN)
"""Each is new to the cache that builds it, so that no image is reused."""
EDITED = "csrc/causal_conv1d_update.cu"
REPEATS = 5
FASTEST_GZIP = "-comp gzip -Xcompression-level 1"


class Comparison:
    def __init__(self, folder: Path, apptainer: dict[str, str]) -> None:
        self.folder, self._apptainer, self._results = folder, apptainer, dict[str, Any]()
        self.stack, self.downloads = folder / "stack.toml", folder / "downloads"
        self.old, self.new = self._lock(OLD_PIN), self._lock(NEW_PIN)

    def record(self, name: str, value: Any) -> None:
        self._results[name] = asdict(value) if is_dataclass(value) else value
        print(name, self._results[name], flush=True)
        (self.folder / "results.json").write_text(json.dumps(self._results, indent=1) + "\n")

    def _lock(self, pin: str) -> Lock:
        define(self.stack, pin)
        Envkit(self.folder, self.downloads).lock(self.stack)
        return read_lock(self.stack.with_suffix(".lock"))

    def _first_import(self, sif: Path) -> float:
        return first_import(sif, self._apptainer, REPEATS)

    def _archive(self) -> Path:
        archive = self.new.sources[0].archive
        assert archive
        return self.downloads / "v1/blobs" / archive.sha256

    def relock(self) -> None:
        """Both tools take the pin back and forth. The first two rounds warm their caches."""
        envkit, ours, theirs = Envkit(self.folder, self.downloads), [], []
        python = make_python(self.old, self.folder / "uv/python")
        for pin in itertools.islice(itertools.cycle((OLD_PIN, NEW_PIN)), 2 + REPEATS):
            ours.append(envkit.lock(define(self.stack, pin)).seconds)
            theirs.append(uv_relock(self.folder / "uv", self.old, self.stack, python))
        self.record("envkit relock", statistics.median(ours[2:]))
        self.record("uv relock", statistics.median(theirs[2:]))
        shutil.rmtree(self.folder / "uv")

    def _fresh(self, name: str, cpu: str, *pins: str) -> Envkit:
        """The stack is left locked at the last pin."""
        envkit = Envkit(self.folder / name, self.downloads)
        for pin in pins:
            self._lock(pin)
            envkit.fetch(self.stack, cpu)
        return envkit

    def native(self) -> None:
        envkit = self._fresh("native", CPU, *PINS, OLD_PIN)
        self.record("envkit cold", envkit.build(self.stack, CPU).usage)
        changes = [envkit.build(define(self.stack, pin), CPU, relock=True) for pin in PINS]
        changed = sorted(changes, key=lambda it: it.usage.wall)[len(PINS) // 2]
        self.record("envkit pin", changed.usage)
        self.record("envkit pin walls", [it.usage.wall for it in changes])
        self.record("envkit pin compiled", [name for it in changes for name in it.compiled])
        again = ("build", self.stack, "--format=sif", "--out", envkit.folder)
        for name, words in {"unchanged": again, "--help": ["--help"], "list": ["list"]}.items():
            self.record(
                f"envkit {name}", statistics.median(envkit.run(*words).seconds for _ in range(REPEATS))
            )
        self.record("envkit import", self._first_import(changed.sif))
        self._daily_loop(envkit)
        self._trim(envkit)
        self._edit(envkit)
        shutil.rmtree(envkit.folder)

    def _daily_loop(self, envkit: Envkit) -> None:
        runs = [envkit.run("run", self.stack, "--", "true").cpu for _ in range(1 + REPEATS)]
        self.record("envkit run cpu", statistics.median(runs[1:]))
        # `add` locks and then builds in one cache, so this one gets the warm metadata of the other.
        for warm in (self.downloads / "v1").iterdir():
            if not (envkit.cache / "v1" / warm.name).exists():
                run("cp", "-al", warm, envkit.cache / "v1")
        stack = define(envkit.folder / "added.toml", NEW_PIN)
        shutil.copy(self.stack.with_suffix(".lock"), stack.with_suffix(".lock"))
        envkit.run("lock", stack)

        def add_and_run(name: str) -> float:
            steps = (("add", stack, name), ("run", stack, "--", "python", "-c", f"import {name}"))
            return sum(envkit.run(*words).seconds for words in steps)

        self.record("envkit add", statistics.median(map(add_and_run, ADDED)))

    def _trim(self, envkit: Envkit) -> None:
        stack = define(envkit.folder / "trimmed.toml", NEW_PIN, "trim-gpu-code = true\n")
        shutil.copy(self.stack.with_suffix(".lock"), stack.with_suffix(".lock"))
        trimmed = envkit.build(stack, CPU, relock=True)
        self.record("envkit trimmed", trimmed.usage)
        trimmed.sif.unlink()

    def _edit(self, envkit: Envkit) -> None:
        unpack_source(self._archive(), source := envkit.folder / "source")
        local = envkit.folder / "local.toml"
        local.write_text(f'{self.stack.read_text()}[sources]\n{SOURCE} = {{ path = "source" }}\n')
        envkit.lock(local)
        envkit.build(local, CPU)
        with (source / EDITED).open("a") as file:
            file.write("\nint edited() { return 1; }\n")
        before = envkit.objects()
        edited = envkit.build(local, CPU, relock=True)
        self.record("envkit edit", edited.usage)
        self.record("envkit edit objects", [len(envkit.objects().items() - before.items()), len(before)])
        shutil.rmtree(envkit.cache)
        edited.sif.unlink()
        envkit.fetch(local, CPU)
        self.record("envkit edit digests", [edited.digest, envkit.build(local, CPU).digest])

    def cross(self) -> None:
        envkit = self._fresh("cross", "aarch64", OLD_PIN)
        self.record("envkit cross", envkit.build(self.stack, "aarch64").usage)
        shutil.rmtree(envkit.folder)

    def peer(self, docker: str) -> None:
        sif = self.folder / "peer/peer.sif"
        with engines.dockerd() as daemon:
            peer = Peer(sif.parent, docker, daemon | self._apptainer)
            peer.make_base_images(self.old)
            peer.add_source(self._archive())
            for name, lock in {"cold": self.old, "pin": self.new}.items():
                peer.pin(lock)
                self.record(f"peer {name}", peer.build(sif))
            self.record("peer import", self._first_import(sif))
            self.record("hasty peer", peer.build(sif, "no-bytecode", FASTEST_GZIP))
            self.record("hasty peer import", self._first_import(sif))
        shutil.rmtree(sif.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--docker", default="docker", help="the client")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with engines.apptainer() as apptainer:
        comparison = Comparison(options.folder.resolve(), apptainer)
        comparison.relock()
        comparison.native()
        comparison.cross()
        comparison.peer(options.docker)


if __name__ == "__main__":
    main()
