"""Prints the tables of a comparison, and draws its plot: python -m benchmarks.report RESULTS.json PLOT.svg

It needs matplotlib.
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import rcParams
from matplotlib.figure import Figure

BUILDS = {
    "peer cold": "Cold: peer",
    "envkit cold": "Cold: envkit",
    "envkit cross": "Cold, for aarch64: envkit",
    "peer pin": "One pin: peer",
    "hasty peer": "Repack with zstd: peer",
    "envkit pin": "One pin: envkit",
    "envkit edit": "One `.cu` file: envkit",
}
PHASES = ("lock", "compile", "assembly", "packing")
PANELS = {
    "Cold, lock to SIF": {"peer cold": "peer", "envkit cold": "envkit"},
    "One pin changed, to a new SIF": {"peer pin": "peer", "hasty peer": "peer, zstd", "envkit pin": "envkit"},
}


def print_builds(results: dict[str, Any]) -> None:
    heads = ["Build", "Wall", *(phase.title() for phase in PHASES), "CPU", "Memory", "Disk", "SIF"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for key, label in BUILDS.items():
        usage = results[key]
        times = [usage["wall"], *(usage["phases"].get(phase, 0) for phase in PHASES), usage["cpu"]]
        cells = [f"{seconds:.0f}" if seconds else "" for seconds in times]
        cells += [f"{usage['memory'] / 1e9:.1f}", f"{usage['disk'] / 1e9:.1f}", f"{usage['size'] / 1e9:.2f}"]
        print(f"| {label} | {' | '.join(cells)} |")


def print_ratios(results: dict[str, Any]) -> None:
    def value(key: str) -> float:
        return results[key]["wall"] if isinstance(results[key], dict) else results[key]

    for slow, fast in (
        ("peer cold", "envkit cold"),
        ("peer pin", "envkit pin"),
        ("hasty peer", "envkit pin"),
        ("envkit cross", "envkit cold"),
        ("hasty peer import", "envkit import"),
        ("peer import", "envkit import"),
    ):
        print(f"{slow} / {fast}: {value(slow):.2f} s / {value(fast):.2f} s = {value(slow) / value(fast):.2f}")


def plot(results: dict[str, Any], path: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "envkit"})
    figure = Figure((8, 3.8), layout="constrained")
    for axes, (title, rows) in zip(figure.subplots(2, height_ratios=(2, 3)), PANELS.items(), strict=True):
        ends = [0.0] * len(rows)
        for phase in PHASES:
            widths = [results[key]["phases"].get(phase, 0) for key in rows]
            bars = axes.barh(list(rows.values()), widths, left=ends, label=phase)
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
        axes.bar_label(bars, [f"{end:.0f} s" for end in ends], padding=3)
        axes.set(xlim=(0, 1.1 * max(ends)))
        axes.set_title(title, loc="left")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("wall time in seconds")
    axes.legend(loc="lower right", ncols=len(PHASES), frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    measured = json.loads(Path(sys.argv[1]).read_text())
    print_builds(measured)
    print_ratios(measured)
    plot(measured, Path(sys.argv[2]))
