"""Do trimmed libraries give the stock results? python -m benchmarks.trim_on_gpu FOLDER

Run it on a machine with a GPU, with a Python that has torch. envkit need not be installed. It copies torch
and NVIDIA's wheels into FOLDER, trims them for that GPU, and runs `gpu_workload.py` on both. As a control,
a copy that was trimmed for another GPU must fail. It exits with 1 if a result differs by a bit.
"""

import argparse
import os
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from envkit.in_image.root.gpu_trim import Change, trim_tree

SITE = Path(torch.__file__).resolve().parents[1]
PACKAGES = ("torch", "nvidia")
BLOCK = 512 << 10


def trimmed_copy(folder: Path, gpu: str) -> list[Change]:
    for name in PACKAGES:
        shutil.copytree(SITE / name, folder / name)
    return trim_tree(folder, [gpu])


def run_workload(site: Path, out: Path) -> subprocess.CompletedProcess[str]:
    # A CUDA toolkit on the library path would stand in for the libraries under test.
    paths = [it for it in os.environ.get("LD_LIBRARY_PATH", "").split(":") if it and "cuda" not in it]
    env = os.environ | {"PYTHONPATH": str(site), "LD_LIBRARY_PATH": ":".join(paths)}
    command = [sys.executable, Path(__file__).with_name("gpu_workload.py"), out]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def results_of(site: Path, out: Path) -> Any:
    if (done := run_workload(site, out)).returncode:
        sys.exit(f"The workload failed on {site}:\n{done.stderr[-3000:]}")
    return torch.load(out)


def deflated_size(path: Path) -> int:
    with path.open("rb") as stream:
        return sum(len(zlib.compress(block, 1)) for block in iter(lambda: stream.read(BLOCK), b""))


def print_sizes(folder: Path, changes: list[Change], loaded: list[str]) -> None:
    files = [str(it.relative_to(folder)) for it in folder.rglob("*") if it.is_file() and it.suffix != ".pyc"]
    changed = [change["path"][1:] for change in changes]
    with ThreadPoolExecutor() as pool:
        stock = dict(zip(files, pool.map(deflated_size, (SITE / it for it in files)), strict=True))
        trimmed = stock | dict(
            zip(changed, pool.map(deflated_size, (folder / it for it in changed)), strict=True)
        )
    print("| Library | Stock, MB | Trimmed, MB | Loaded |\n|---|---|---|---|")
    for path in sorted(changed, key=stock.__getitem__, reverse=True):
        was_loaded = "yes" if str(folder / path) in loaded else "no"
        print(f"| {Path(path).name} | {stock[path] / 1e6:.0f} | {trimmed[path] / 1e6:.0f} | {was_loaded} |")
    print(f"| All files | {sum(stock.values()) / 1e6:.0f} | {sum(trimmed.values()) / 1e6:.0f} | |")


def same_bits(one: torch.Tensor, other: torch.Tensor) -> bool:
    return torch.equal(*(it.contiguous().flatten().view(torch.uint8) for it in (one, other)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder.resolve()
    gpu = "sm_{}{}".format(*torch.cuda.get_device_capability())
    other = "sm_80" if gpu == "sm_120" else "sm_120"
    print(f"{torch.cuda.get_device_name()} ({gpu}), torch {torch.__version__}", flush=True)
    with ThreadPoolExecutor() as pool:
        changes, _ = pool.map(trimmed_copy, (folder / "trimmed", folder / "control"), (gpu, other))
        control = pool.submit(run_workload, folder / "control", folder / "control.pt")
        stock, trimmed = pool.map(results_of, (SITE, folder / "trimmed"), (folder / "a.pt", folder / "b.pt"))

    faults = []
    for group, expected in stock["results"].items():
        differing = [
            name for name, it in expected.items() if not same_bits(it, trimmed["results"][group][name])
        ]
        print(f"{group}: {len(expected) - len(differing)} of {len(expected)} results have the same bits")
        faults += [f"{group}: {name} differs" for name in differing]
    names = {Path(change["path"]).name for change in changes}
    for path in map(Path, trimmed["libraries"]):
        if path.name in names and not path.is_relative_to(folder):
            faults.append(f"{path} was loaded in place of its trimmed copy")
    errors = [line for line in control.result().stderr.splitlines() if "Error" in line]
    print(f"Trimmed for {other}: exit status {control.result().returncode}", *errors[:1], flush=True)
    if not control.result().returncode:
        faults.append("the control did not fail")
    print_sizes(folder / "trimmed", changes, trimmed["libraries"])
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
