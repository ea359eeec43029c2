"""Counts the source packages that reach nvcc from their name alone: python benchmarks/source_packages.py

Each is in a stack for x86_64, Python 3.12, CUDA 13.0 and an H100. A compile is stopped once nvcc has found
all the headers of one of the package's files, and is compiling it. If envkit prints lines for a recipe, they
are added and the package is tried again.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

from envkit.model.lock_file import read_lock, toml_value

SETTINGS = {"python": "3.12", "cuda": "13.0", "platforms": ["x86_64"], "gpus": ["h100"]}
ENVKIT = [sys.executable, "-m", "envkit"]
ADVICE = re.compile(r"(?m)^ *\[(?:build|runtime)\]\n(?: *(?:\[\w+\]|\S+ = .*)\n)+")
PROBE = re.compile(r"CMakeCUDACompiler|CMakeScratch|CMakeTmp|detect_cuda")
MOST_TRIES = 4


def descendants(parent: int) -> dict[int, str]:
    """The command line of each process under `parent`."""
    found = {}
    for path in Path(f"/proc/{parent}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, path.read_text().split()):
                found[child] = Path(f"/proc/{child}/cmdline").read_text(errors="replace").replace("\0", " ")
                found |= descendants(child)
    return found


def nvcc_targets(build: int) -> set[str]:
    """Those of an nvcc that is past its preprocessor.

    The build starts many compilers, so that nvcc's turn comes early. All but one are paused here.
    """
    running = {pid: line for pid, line in descendants(build).items() if not PROBE.search(line)}
    nvcc = min((pid for pid, line in running.items() if re.match(r"\S*/libexec/nvcc ", line)), default=0)
    its_steps = descendants(nvcc) if nvcc else {}
    compilers = sorted(pid for pid, line in running.items() if re.match(r"\S*/cc1(plus)? ", line))
    for pid in compilers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT if pid in (its_steps if nvcc else compilers[:1]) else signal.SIGSTOP)
    if any(re.match(r"(\S*/)?(cudafe\+\+|cicc|ptxas) ", line) for line in its_steps.values()):
        return set(re.findall(r"code=(sm_\w+)", running[nvcc]))
    return set()


def compile_until_nvcc(definition: Path, name: str, limit: float) -> tuple[str, str]:
    """The outcome, and what envkit said."""
    log, outcome, started = definition.with_suffix(".log"), "", time.monotonic()
    with log.open("w") as output:
        command = [*ENVKIT, "build", str(definition), "--compile-only", name]
        build = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | {"ENVKIT_JOBS": "40"}
        )
        while not outcome and build.poll() is None:
            time.sleep(1)
            if targets := nvcc_targets(build.pid):
                is_right = targets <= {"sm_90", "sm_90a"}
                outcome = f"{'reaches nvcc' if is_right else 'wrong target'}: {', '.join(sorted(targets))}"
            elif time.monotonic() - started > limit:
                outcome = "out of time"
        paused = descendants(build.pid)
        build.send_signal(signal.SIGINT)
        for pid in paused:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        build.wait()
    return outcome or ("fails" if build.returncode else "finishes"), log.read_text()


def envkit(*arguments: object) -> tuple[int, str]:
    done = subprocess.run([*ENVKIT, *map(str, arguments)], capture_output=True, text=True, check=False)
    return done.returncode, done.stderr + done.stdout


def attempt(name: str, definition: Path, limit: float) -> tuple[str, str]:
    status, said = envkit("lock", definition)
    if status or ADVICE.search(said):
        return "refused", said
    lock = read_lock(definition.with_suffix(".lock"))
    source = next((it for it in lock.sources if it.name == name), None)
    if not source:
        is_native = any(it.name == name and not it.path.endswith("-any.whl") for it in lock.packages)
        if is_native and (audit := envkit("audit", definition))[0]:
            return "fails its audit", audit[1]
        outcome = "wheel, with compilers" if lock.keeps_compilers("x86_64") else "wheel"
        return f"{outcome}, placeholder named" if "placeholder" in said else outcome, said
    outcome, said = compile_until_nvcc(definition, name, limit)
    if outcome == "finishes" and source.has_kernels:
        if lock.keeps_compilers("x86_64"):
            return "finishes, with compilers", said
        status, said = envkit("audit", definition)
        return "fails its audit" if status else outcome, said
    return outcome, said


def follow(advice: str, path: Path) -> bool:
    """Adds printed lines to a recipe. False if it had them all."""
    before: dict[str, Any] = tomllib.loads(path.read_text()) if path.exists() else {}
    recipe = json.loads(json.dumps(before))
    for table, keys in tomllib.loads(advice).items():
        for key, value in keys.items():
            had = recipe.setdefault(table, {}).get(key, type(value)())
            recipe[table][key] = (
                had | value if isinstance(had, dict) else had + [x for x in value if x not in had]
            )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{table} = {toml_value(keys)}\n" for table, keys in recipe.items()))
    return bool(recipe != before)


def measure(name: str, options: dict[str, Any], folder: Path, limit: float) -> tuple[str, int]:
    """The outcome, and how often printed lines were added."""
    keys = SETTINGS | {"dependencies": [name, *["torch==2.11.0"] * options.get("torch", True)]}
    keys |= {"no-binary-package": [name]} if options.get("forced") else {}
    folder.mkdir(parents=True, exist_ok=True)
    definition, recipe = folder / "stack.toml", folder / f"packages/{name}/recipe.toml"
    definition.write_text("".join(f"{key} = {toml_value(value)}\n" for key, value in keys.items()))
    recipe.unlink(missing_ok=True)
    # Starting from another package's pins saves resolving Debian and Python again.
    for other in sorted(folder.parent.glob("*/stack.lock"))[:1]:
        definition.with_suffix(".lock").write_bytes(other.read_bytes())
    for advised in range(MOST_TRIES):
        outcome, said = attempt(name, definition, limit)
        (folder / f"try-{advised}.txt").write_text(said)
        if not ((advice := ADVICE.search(said)) and follow(advice[0], recipe)):
            break
    return outcome, advised


def main() -> None:
    groups = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    packages = {name: options for group in groups.values() for name, options in group.items()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="packages or lists of source_packages.toml; by default all")
    parser.add_argument("--keep", type=Path, help="a folder for the definitions, locks and logs")
    parser.add_argument("--limit", type=float, default=900, help="the seconds that one compile may take")
    options = parser.parse_args()
    names = [name for word in options.names or groups for name in groups.get(word, [word])]
    first_try = as_advised = 0
    with tempfile.TemporaryDirectory() as temporary:
        for name in names:
            folder = (options.keep or Path(temporary)) / name
            outcome, advised = measure(name, packages.get(name, {}), folder, options.limit)
            works = outcome.startswith(("reaches", "finishes", "wheel"))
            first_try, as_advised = first_try + (works and not advised), as_advised + (works and advised > 0)
            remarks = [f"after {advised} printed changes"] if advised else []
            remarks += [] if works else [packages.get(name, {}).get("upstream", "")]
            print(f"{name:30}{outcome:28}{' '.join(remarks)}", flush=True)
    print(f"{first_try} of {len(names)} at first try, and {as_advised} more as advised")


if __name__ == "__main__":
    main()
