"""Counts what a stack costs a cluster's file system: files in the cache, and metadata calls for `run`.

    python -m benchmarks.file_system FOLDER [STACK]

FOLDER gets a cache and a `tmp-dir` for each of two pretend nodes. The default stack is plain torch, and needs
about 16 GB. Downloads that FOLDER/cache already has are used. It needs strace.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

TORCH = """python = "3.12"
cuda = "13.0"
platforms = ["x86_64"]
gpus = ["h100"]
exclude-newer = "2026-04-01"
dependencies = ["torch==2.11.0"]
"""
ENVKIT = (sys.executable, "-m", "envkit")


def variables(folder: Path, node: str) -> dict[str, str]:
    return os.environ | {"ENVKIT_CACHE_DIR": f"{folder}/cache", "ENVKIT_TMP_DIR": f"{folder}/{node}"}


def metadata_calls(folder: Path, stack: str, node: str, **more: str) -> int:
    """The calls of all processes that take a path, or list or examine an open file, in the cache."""
    trace = folder / "trace"
    strace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-y",
        "-qq",
        "-e",
        "trace=%file,%fstat,getdents64",
        "-o",
        trace,
    ]
    command = [*strace, *ENVKIT, "run", stack, "--", "python", "-c", "import decimal"]
    subprocess.run(command, env=variables(folder, node) | more, check=True)
    with trace.open(errors="replace") as lines:
        return sum(f"{folder}/cache" in line for line in lines)


def main(where: str, stack: str = "") -> None:
    (folder := Path(where).resolve()).mkdir(parents=True, exist_ok=True)
    if not stack:
        Path(stack := f"{folder}/torch.toml").write_text(TORCH)
    subprocess.run([*ENVKIT, "run", stack, "--", "true"], env=variables(folder, "first"), check=True)
    rows = {"Metadata calls, warm": metadata_calls(folder, stack, "first")}
    info = subprocess.check_output([*ENVKIT, "cache", "info", "--json"], env=variables(folder, "first"))
    rows["Files in the first node's `tmp-dir`"] = json.loads(info)["tmp_files"]
    rows["Files in the cache"] = len({path.lstat().st_ino for path in (folder / "cache").rglob("*")})
    shutil.rmtree(folder / "first")
    rows["Metadata calls, new node"] = metadata_calls(folder, stack, "second")
    rows["Metadata calls, new node that cannot mount"] = metadata_calls(
        folder, stack, "second", APPTAINER_UNSQUASH="1"
    )
    shutil.rmtree(folder / "second")
    print("| What | Count |\n|---|---|", *(f"| {name} | {count} |" for name, count in rows.items()), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
