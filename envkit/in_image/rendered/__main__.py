"""`step NAME ARGUMENTS...`. Each step is the function of its name, and `plans` is a folder of plan files."""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..common import layout
from ..common.redaction import redact
from ..root.archives import ArchiveError
from . import roots
from .download import download
from .plans import HOST, File, StepError, read_plan, target


def tools(plans: Path, out: Path) -> None:
    if not (plan := read_plan(plans)):
        offered = " and ".join(sorted({name.partition("-")[0] for name in os.listdir(plans)}))
        raise StepError(f"This folder builds for {offered}, not for {target()} on {HOST}.")
    roots.unpack_parts(plan["parts"], plans, out)


def toolchain(plans: Path) -> None:
    """Turns this container into the root that a source is compiled in."""
    if plan := read_plan(plans):
        roots.make_root(plan, plans, Path("/.new"), loader_cache=False)
        roots.become_root(Path("/.new"))


def source(plans: Path) -> None:
    from .sources import place_source

    if plan := read_plan(plans):
        place_source(plan, plans, Path(layout.BUILD))


def compile_offline(plans: Path, out: Path) -> None:
    from .compiling import compile_here

    out.mkdir(parents=True)
    if plan := read_plan(plans):
        compile_here(plan, out)


def wheel(toolchain_plans: Path, source_plans: Path, out: Path) -> None:
    """The three steps above in one, in a sandbox of its own."""
    from .compiling import compile_in
    from .sources import place_source

    out.mkdir(parents=True)
    if plan := read_plan(source_plans):
        with tempfile.TemporaryDirectory(dir=".") as scratch:
            root, build = (Path(scratch, name).resolve() for name in ("root", "build"))
            place_source(plan, source_plans, build)
            roots.make_root(read_plan(toolchain_plans), toolchain_plans, root, loader_cache=False)
            compile_in(root, plan, build, out)


def image(plans: Path, out: Path) -> None:
    """Makes `out/root`, and `out/layers.json` with the paths of each layer."""
    paths = roots.make_root(read_plan(plans), plans, out / "root", loader_cache=True)
    (out / "layers.json").write_text(json.dumps(paths))


def layers(plans: Path, out: Path) -> None:
    """The image, as a folder for each layer."""
    paths = roots.make_root(read_plan(plans), plans, out / "root", loader_cache=True)
    roots.split(out / "root", paths, out)


def install(plans: Path) -> None:
    """Turns this container into the image."""
    roots.make_root(read_plan(plans), plans, Path("/.new"), loader_cache=True)
    roots.become_root(Path("/.new"))


def oci(built: Path, out: Path) -> None:
    from ..root.oci_writer import write_layout

    write_layout(built / "root", json.loads((built / "layers.json").read_bytes()), out)


def fetch(entry: Path, out: Path) -> None:
    file: File = json.loads(entry.read_bytes())
    download(file, out)


def main(name: str, *arguments: str) -> None:
    if name == "enter":
        from .enter import enter

        enter(Path(arguments[0]), json.loads(Path(arguments[1]).read_bytes()), arguments[2:])
    steps: list[Callable[..., None]] = [tools, toolchain, source, compile_offline, wheel]
    steps += [image, layers, install, oci, fetch]
    os.umask(0o022)
    {step.__name__.replace("_", "-"): step for step in steps}[name](*map(Path, arguments))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (StepError, ArchiveError) as error:
        sys.exit(f"error: {redact(str(error))}")
