"""Runs an image's checks, each in a process of its own.

In an image, this file imports only the standard library, so it can be carried alone.
Exit status: 0 passed, 1 a check failed, 2 bad input, 3 GPU checks could not run.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import ctypes
import fnmatch
import functools
import importlib
import importlib.metadata
import importlib.util
import json
import mmap
import os
import re
import signal
import sys
import tempfile
import time
import traceback
import types
import unittest
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ..common.driver_fit import driver_fit
from ..common.gpu_targets import runs_on

FORMAT = 1
KEPT_OUTPUT = 32_000
NOT_THE_PACKAGE = re.compile(
    r"(tests?|testing|docs?|examples?|benchmarks?|scripts|tools|setup|conftest|"
    r"build|csrc|third_party|__pycache__)"
)
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
STUBS = ("usr/local/cuda/lib64/stubs/libcuda.so", "opt/envkit/stubs/libcuda.so")


@dataclass(frozen=True)
class Check:
    name: str
    work: Callable[[], object]
    gpus: int = 0
    """How many GPUs it needs."""


@dataclass(frozen=True)
class Result:
    name: str
    status: str
    gpu: bool
    detail: str = ""
    seconds: float = 0
    output: str = ""


def import_module(module: str) -> None:
    # Extensions link to torch's libraries, which only importing torch puts in reach.
    if importlib.util.find_spec("torch"):
        importlib.import_module("torch")
    importlib.import_module(module)


def compare(
    kernel: Callable[..., Any], reference: Callable[..., Any], inputs: Sequence[Any], tolerance: float
) -> str:
    """For check files: output and gradients, against the reference computed in float32."""
    torch = importlib.import_module("torch")
    ours = [tensor.detach().requires_grad_() for tensor in inputs]
    exact = [tensor.detach().float().requires_grad_() for tensor in inputs]
    output, expected = kernel(*ours), reference(*exact)
    upstream = torch.randn_like(output)
    found = [output, *torch.autograd.grad(output, ours, upstream)]
    wanted = [expected, *torch.autograd.grad(expected, exact, upstream.float())]
    errors = [((a.float() - b).norm() / b.norm()).item() for a, b in zip(found, wanted, strict=True)]
    if not all(error < tolerance for error in errors):
        raise AssertionError(f"relative errors of output and gradients: {errors}")
    return f"forward and backward, relative error {max(errors):.1e}"


def call_function(path: Path, function: str) -> object:
    helpers = sys.modules["envkit_helpers"] = types.ModuleType("envkit_helpers")
    vars(helpers).update(compare=compare)
    module = sys.modules["envkit_check"] = types.ModuleType("envkit_check")
    module.__file__ = str(path)
    # optimize=0 keeps the asserts under PYTHONOPTIMIZE.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True, optimize=0), vars(module))
    returned = getattr(module, function)()
    torch = sys.modules.get("torch")
    if function.startswith("gpu") and torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()  # A kernel's fault is reported only by a later call.
    return returned


def fail(message: str) -> NoReturn:
    raise RuntimeError(message)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def is_python_module(file: importlib.metadata.PackagePath) -> bool:
    """A library that is loaded by its path, as torch's operators are, has no function to import it by."""
    if file.suffix != ".so":
        return file.suffix == ".py"
    try:
        with open(file.locate(), "rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as data:
            entry = f"PyInit_{file.name.partition('.')[0]}\0".encode()
            return data[:4] != b"\x7fELF" or data.find(entry) >= 0
    except (OSError, ValueError):
        return True  # Importing it shows what is wrong.


def top_level_modules(distribution: str) -> list[str]:
    """A namespace, such as `google`, imports whatever is in it. So it stands for the packages under it."""
    installed = importlib.metadata.distribution(distribution)
    in_checkout = map(importlib.metadata.PackagePath, (installed.read_text("EDITABLE") or "").splitlines())
    files = [file for file in (*(installed.files or ()), *in_checkout) if file.parts]
    packages = {file.parts[:-1] for file in files if file.name == "__init__.py"}
    found: set[tuple[str, ...]] = set()
    namespaces: set[str] = set()
    for file in files:
        inside = (file.parts[:depth] for depth in range(1, len(file.parts)))
        if package := next((parts for parts in inside if parts in packages), None):
            found.add(package)
        elif len(file.parts) > 1 and file.suffix in (".py", ".so"):
            namespaces.add(file.parts[0])
        elif not re.fullmatch(r"lib\w+\.so", file.name) and is_python_module(file):
            found.add((file.name.partition(".")[0],))
    found |= {(name,) for name in namespaces - {parts[0] for parts in found}}
    return sorted(
        ".".join(parts)
        for parts in found
        if all(name.isidentifier() and not NOT_THE_PACKAGE.fullmatch(name) for name in parts)
    )


def main_modules(distribution: str) -> list[str]:
    """The module of the distribution's own name, if it has one. The others are often optional parts."""
    try:
        modules = top_level_modules(distribution)
    except importlib.metadata.PackageNotFoundError:
        return []  # A marker, or `exclude-dependencies`, has left it out.
    named = [module for module in modules if normalised(module) == normalised(distribution)]
    return named or [module for module in modules if not module.startswith("_")] or modules


def direct_dependencies(root: Path) -> list[str]:
    """From the image's lock. Python 3.10 cannot read TOML, and envkit writes that list on one line."""
    try:
        lock = (root / "opt/envkit/stack.lock").read_text(encoding="utf-8")
    except FileNotFoundError:
        return []
    if listed := re.search(r"(?m)^requested = \{.*\bwheel = (\[.*?\])", lock):
        return list(json.loads(listed[1]))
    if not re.search(r"(?m)^format = 1$", lock):
        return []
    # That format does not list them. What no other package needs must be one.
    installed = list(importlib.metadata.distributions())
    requirements = (text for it in installed for text in it.requires or ())
    needed = {normalised(re.split(r"[^\w.-]", text)[0]) for text in requirements if "extra" not in text}
    return sorted({normalised(it.metadata["Name"]) for it in installed} - needed)


def python_works() -> str:
    for module in ("ssl", "zlib"):
        importlib.import_module(module)
    return sys.version.split()[0]


def find_checks(info: dict[str, Any], root: Path) -> Iterator[Check]:
    modules = ["torch"] if importlib.util.find_spec("torch") else []
    modules += info.get("imports", ())
    for distribution in info.get("compiled", ()):
        try:
            modules += top_level_modules(distribution)
        except importlib.metadata.PackageNotFoundError:
            yield Check(distribution, functools.partial(fail, f"{distribution} is not installed"))
    modules += [module for name in direct_dependencies(root) for module in main_modules(name)]
    for module in dict.fromkeys(modules):
        yield Check(f"import {module}", functools.partial(import_module, module))
    for owner, inside in info.get("checks", {}).items():
        path = root / inside.lstrip("/")
        try:
            body = ast.parse(path.read_bytes(), str(path)).body
        except (OSError, SyntaxError, ValueError) as error:
            yield Check(owner, functools.partial(fail, f"cannot read the checks: {error}"))
            continue
        names = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        needs = {"cpu_": 0, "gpu_": 1, "gpu2_": 2}
        found = {name: gpus for name in names for prefix, gpus in needs.items() if name.startswith(prefix)}
        if not found:
            yield Check(owner, functools.partial(fail, f"{inside} has no function named cpu_* or gpu_*"))
        for name, gpus in found.items():
            yield Check(f"{owner}: {name}", functools.partial(call_function, path, name), gpus)


def ask_driver() -> str:
    """JSON: the newest CUDA that the driver runs, and each GPU's name and capability."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            name = ctypes.c_char_p()
            driver.cuGetErrorName(code, ctypes.byref(name))
            fail(f"{function} gave error {code} {(name.value or b'').decode()}".strip())

    def number(function: str, *arguments: object) -> int:
        value = ctypes.c_int()
        call(function, ctypes.byref(value), *arguments)
        return value.value

    call("cuInit", 0)
    gpus = []
    for index in range(number("cuDeviceGetCount")):
        device, name = number("cuDeviceGet", index), ctypes.create_string_buffer(256)
        call("cuDeviceGetName", name, len(name), device)
        major, minor = (number("cuDeviceGetAttribute", attribute, device) for attribute in (75, 76))
        gpus.append({"name": name.value.decode(), "capability": major * 10 + minor})
    version = number("cuDriverGetVersion")
    return json.dumps({"cuda": f"{version // 1000}.{version % 1000 // 10}", "gpus": gpus})


def match_driver(info: dict[str, Any], driver: dict[str, Any]) -> str:
    """Also speaks for the extensions that have no GPU check of their own."""
    if (fit := driver_fit(driver["cuda"], info.get("cuda", "0"))) == "none":
        fail(
            "CUDA driver version is insufficient for CUDA runtime version: "
            f"the driver runs CUDA {driver['cuda']}, and the image has {info['cuda']}"
        )
    targets = info.get("gpus", ()) if info.get("compiled") else ()
    for gpu in driver["gpus"]:
        if targets and not any(runs_on(target, gpu["capability"]) for target in targets):
            fail(
                f"no kernel image is available for execution on the device: {gpu['name']} is "
                f"sm_{gpu['capability']}, and the image was compiled for {', '.join(targets)}"
            )
    names = dict.fromkeys(f"{gpu['name']} (sm_{gpu['capability']})" for gpu in driver["gpus"])
    limit = "" if fit == "all" else f", which cannot compile the PTX of CUDA {info['cuda']}"
    return f"{len(driver['gpus'])} x {', '.join(names)}, driver for CUDA {driver['cuda']}{limit}"


def be_the_check(check: Check, folder: Path) -> NoReturn:
    """The forked side. It leaves a verdict only if the check came to an end by itself."""
    try:
        os.setsid()
        for ending in ENDINGS:
            signal.signal(ending, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        output = os.open(folder / "output", os.O_WRONLY | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(folder / "work")
        try:
            returned = check.work()
            if not isinstance(returned, str | None):
                fail(f"a check returns a string or nothing, and this one returned {returned!r:.80}")
            verdict = ["passed", returned or ""]
        except unittest.SkipTest as reason:
            verdict = ["skipped", str(reason)]
        except BaseException as error:
            traceback.print_exc()
            verdict = ["failed", f"{type(error).__name__}: {error}".strip().splitlines()[0]]
        sys.stdout.flush()
        sys.stderr.flush()
        (folder / "verdict").write_text(json.dumps(verdict))
    finally:
        os._exit(0)


class Running:
    def __init__(self, check: Check, limit: float) -> None:
        self.check, self.limit, self.started = check, limit, time.monotonic()
        self.temporary = tempfile.TemporaryDirectory(prefix="envkit-check-", ignore_cleanup_errors=True)
        self.folder = Path(self.temporary.name)
        (self.folder / "work").mkdir()
        (self.folder / "output").touch()
        sys.stdout.flush()
        self.pid = os.fork()
        if not self.pid:
            be_the_check(check, self.folder)

    def kill(self) -> None:
        for send in (os.killpg, os.kill):
            with contextlib.suppress(ProcessLookupError):
                send(self.pid, signal.SIGKILL)

    def poll(self) -> Result | None:
        seconds = time.monotonic() - self.started
        # WNOWAIT keeps the id taken, so that the kill below reaches only what the check left behind.
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if not ended and seconds < self.limit:
            return None
        self.kill()
        if not ended:
            # Not waited for: a process stuck in the driver outlives SIGKILL.
            status, detail = "failed", f"no result within the time limit of {self.limit:g} s"
        elif (code := os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])) < 0:
            status, detail = "failed", f"killed by signal {-code} ({signal.strsignal(-code)})"
        elif (self.folder / "verdict").exists():
            status, detail = json.loads((self.folder / "verdict").read_text())
        else:
            status, detail = "failed", f"exited with status {code} before it finished"
        with self.temporary, (self.folder / "output").open("rb") as stream:
            stream.seek(max(0, stream.seek(0, os.SEEK_END) - KEPT_OUTPUT))
            output = stream.read().decode(errors="replace")
        return Result(self.check.name, status, self.check.gpus > 0, detail, round(seconds, 2), output)


def run(checks: Sequence[Check], limit: float, jobs: int = 1, quiet: bool = False) -> list[Result]:
    waiting, results = list(checks), []
    running: list[Running] = []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(Running(waiting.pop(0), limit))
            time.sleep(0.02)
            for child in list(running):
                if result := child.poll():
                    running.remove(child)
                    results.append(result)
                    if not quiet:
                        print(f"{result.name}: {result.status} in {result.seconds:.1f} s", file=sys.stderr)
    finally:
        for child in running:
            child.kill()
    return results


def with_stub(stub: Path, work: Callable[[], object]) -> str:
    ctypes.CDLL(str(stub), ctypes.RTLD_GLOBAL)
    return f"{work() or ''} (with NVIDIA's stub in place of the driver)".strip()


def run_on_cpu(checks: list[Check], options: argparse.Namespace) -> list[Result]:
    torch = Check("import torch", functools.partial(import_module, "torch"))
    results = run([torch], options.timeout) if any(check.name == torch.name for check in checks) else []
    rest = [check for check in checks if check.name != torch.name]
    if rest and results and results[0].status == "passed":
        # Now known to be safe, and it saves each forked check the import: most of a minute if emulated.
        with contextlib.redirect_stdout(sys.stderr):
            torch.work()
    results += run(rest, options.timeout, options.jobs)
    stub = next((options.root / path for path in STUBS if (options.root / path).exists()), None)
    driverless = {r.name for r in results if r.status == "failed" and "libcuda.so.1: cannot open" in r.output}
    if stub:
        again = [replace(c, work=functools.partial(with_stub, stub, c.work)) for c in checks]
        results += run([check for check in again if check.name in driverless], options.timeout, options.jobs)
    return results


def check_image(info: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    driver: dict[str, Any] = {"cuda": "", "gpus": []}
    checks = [*find_checks(info, options.root), Check("gpu driver", lambda: match_driver(info, driver), 1)]
    if all(check.gpus for check in checks):
        checks.insert(0, Check("python", python_works))
    for pattern in options.only:
        if not any(fnmatch.fnmatchcase(check.name, f"*{pattern}*") for check in checks):
            refuse(f"No check matches '{pattern}'. The checks are: {', '.join(c.name for c in checks)}.")
    checks = [c for c in checks if any(fnmatch.fnmatchcase(c.name, f"*{p}*") for p in options.only or [""])]
    if options.no_gpu and all(check.gpus for check in checks):
        refuse("Each check that --only names needs a GPU. Leave out --no-gpu.")

    absent = "--no-gpu"
    if not options.no_gpu and any(check.gpus for check in checks):
        (answer,) = run([Check("driver", ask_driver)], options.timeout, quiet=True)
        if answer.status == "passed":
            driver.update(json.loads(answer.detail))
        absent = "no GPU: " + ("the driver lists none" if answer.status == "passed" else answer.detail)
    count = len(driver["gpus"])
    results = [
        Result(check.name, "skipped", True, "needs two GPUs" if count else absent)
        for check in checks
        if check.gpus > count
    ]
    # These go first and one at a time: they fork from a process that has loaded no CUDA library.
    results += run([check for check in checks if 0 < check.gpus <= count], options.timeout)
    results += run_on_cpu([check for check in checks if not check.gpus], options)

    latest = {result.name: result for result in results}
    owed = (check for check in checks if check.gpus == 1 or (check.gpus and not count))
    incomplete = not options.no_gpu and any(latest[check.name].status == "skipped" for check in owed)
    incomplete |= all(result.status == "skipped" for result in latest.values())
    failed = any(result.status == "failed" for result in latest.values())
    return {
        "format": FORMAT,
        "status": 1 if failed else 3 if incomplete else 0,
        "gpus": [gpu["name"] for gpu in driver["gpus"]],
        "checks": [asdict(latest[check.name]) for check in checks],
    }


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def parse_options() -> argparse.Namespace:
    limit = 3600 if os.path.exists("/opt/emulator/qemu") else 600
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--info", type=Path, help="the image's description (default: ROOT/opt/envkit/image.json)")
    add("--root", type=lambda text: Path(text).absolute(), default="/", help="a prefix for the image's paths")
    add("--no-gpu", action="store_true", help="skip the GPU checks, and do not count that against the image")
    add("--only", action="append", default=[], metavar="PATTERN", help="checks whose name holds this")
    add("--timeout", type=float, default=limit, help="seconds for each check (default: %(default)s)")
    add("--jobs", type=int, default=min(4, len(os.sched_getaffinity(0))), help="CPU checks side by side")
    add("--json", action="store_true", help="print the report as JSON")
    add("--report", type=Path, help="write the JSON report here, and print only progress")
    options = parser.parse_args()
    if options.jobs < 1 or not options.timeout > 0:
        parser.error("--jobs and --timeout must be above zero")
    return options


def main() -> int:
    options = parse_options()
    path = options.info or options.root / "opt/envkit/image.json"
    try:
        info = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        refuse(f"Cannot read {path}: {error}. Name the image's image.json with --info.")
    if not isinstance(info, dict) or info.get("format", FORMAT) != FORMAT:
        refuse(f"{path} is not an image description of format {FORMAT}. Use the image's own check runner.")
    for ending in ENDINGS:
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    report = check_image(info, options)
    if options.report:
        options.report.write_text(json.dumps(report))
    elif options.json:
        print(json.dumps(report, indent=2))
    else:
        for result in report["checks"]:
            if result["status"] == "failed":
                print(f"--- {result['name']}\n{result['output']}")
        width = max(len(result["name"]) for result in report["checks"])
        for result in report["checks"]:
            print(f"{result['name']:{width}}  {result['status']:7}  {result['detail']}".rstrip())
    return int(report["status"])


if __name__ == "__main__":
    # This file's neighbours must not shadow the image's modules.
    sys.path[:] = [path for path in sys.path if path != os.path.dirname(os.path.realpath(__file__))]
    sys.exit(main())
