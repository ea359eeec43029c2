"""Stands in for gcc, g++ and nvcc during a build: `compilers.py PROGRAM ARGUMENTS...`.

It replaces a package's own GPU list by the stack's, makes nvcc's output repeatable, waits for a job
slot, and goes through ccache.
"""

import fcntl
import os
import re
import sys
import time
import zlib

from ..common import layout

_TARGET_OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
_REPLACED_OPTIONS = ("-ccbin", "--compiler-bindir", "-t", "--threads")
_CXX_SUFFIXES = (".cpp", ".cc", ".cxx")
_ONE_TARGET_MODES = {"-ptx", "--ptx", "-cubin", "--cubin"}
# ccache knows only the short spellings.
_SPELLINGS = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


def gencode_flags(asked: str, gpus: "list[str]") -> "list[str]":
    """Flags for `gpus`. Where the package `asked` for the `a` or `f` code of one, it keeps that."""
    special = sorted(set(re.findall(r"(?:compute|sm)_(\d+)([af])\b", asked)))
    flags = []
    for gpu in gpus:
        target = gpu.removeprefix("sm_").removesuffix("+ptx")
        number = int(target.rstrip("af"))
        kept = [
            digits + suffix
            for digits, suffix in special
            if int(digits) == number or (suffix == "f" and number // 10 * 10 <= int(digits) <= number)
        ]
        for code in kept or [target]:
            flags.append(f"-gencode=arch=compute_{code},code=sm_{code}")
        if gpu.endswith("+ptx"):
            flags.append(f"-gencode=arch=compute_{target},code=compute_{target}")
    return list(dict.fromkeys(flags))


def nvcc_arguments(arguments: "list[str]", gpus: "list[str]", host_compiler: str) -> "list[str]":
    kept, asked = [], ""
    words = iter(arguments)
    for word in words:
        option, equals, value = word.partition("=")
        if option in _TARGET_OPTIONS + _REPLACED_OPTIONS:
            value = value if equals else next(words, "")
            asked += f" {value}" if option in _TARGET_OPTIONS else ""
        elif not re.fullmatch(r"-t\d+", word):
            kept.append(_SPELLINGS.get(word, word))
            if word.startswith("-X") and not equals:
                kept.append(next(words, ""))
    targets = gencode_flags(asked, gpus)
    return [*kept, *(targets[:1] if _ONE_TARGET_MODES & {*kept} else targets), "-ccbin", host_compiler]


def repeatable_names(arguments: "list[str]") -> "list[str]":
    """nvcc puts its process id into temporary files' names, and into symbols if a file has only templates."""
    output = arguments[arguments.index("-o") + 1] if "-o" in arguments[:-1] else ""
    sources = [os.path.abspath(word) for word in arguments if word.endswith((".cu", *_CXX_SUFFIXES))]
    seed = zlib.crc32(os.fsencode(" ".join([*sources, output])))
    if os.path.exists(layout.UNIT_HEADER):
        return ["--objdir-as-tempdir", "-include", layout.UNIT_HEADER, f"-DENVKIT_UNIT=envkit_unit_{seed}"]
    seeded = any("frandom-seed" in word for word in arguments)
    return ["--objdir-as-tempdir", *[f"--frandom-seed={seed}"] * (not seeded)]


def _hold_slot() -> int:
    """The descriptor that holds it, or -1 with no slots. It passes to the compiler and ends with it."""
    names = os.listdir(layout.SLOTS) if os.path.isdir(layout.SLOTS) else []
    slots = [os.open(f"{layout.SLOTS}/{name}", os.O_RDONLY) for name in names]
    while slots:
        for slot in slots:
            try:
                fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            os.set_inheritable(slot, True)
            return slot
        time.sleep(0.1)
    return -1


def _precompiled_header(program: str, arguments: "list[str]") -> str:
    """A header of the recipe's includes, compiled once for each set of options."""
    import hashlib
    import subprocess

    words, options = iter(arguments), []
    for word in words:
        if word in ("-o", "-MF", "-MT"):
            next(words)
        elif word not in ("-c", "-MD", "-MMD") and not word.endswith(_CXX_SUFFIXES):
            options.append(word)
    header = f"/tmp/precompiled-{hashlib.sha256(repr(options).encode()).hexdigest()[:16]}.h"
    with open(header, "a") as text:
        fcntl.flock(text, fcntl.LOCK_EX)
        if not os.path.getsize(header):
            text.writelines(f"#include <{name}>\n" for name in os.environ["ENVKIT_PRECOMPILE"].split())
            text.flush()
            slot = _hold_slot()
            # If this fails, the compile that follows reads the plain header and reports the error.
            subprocess.call([program, *options, "-xc++-header", header, "-o", f"{header}.gch"])
            os.closerange(slot, slot + 1)
    return header


def main(program: str, arguments: "list[str]") -> None:
    compiling = bool({"-c", "--compile", "-dc", "--device-c"} & {*arguments})
    if program.endswith("nvcc"):
        if arguments not in (["-V"], ["--version"]):
            gpus = os.environ["ENVKIT_GPUS"].split()
            arguments = nvcc_arguments(arguments, gpus, os.environ["ENVKIT_HOST_COMPILER"])
        if compiling:
            arguments += repeatable_names(arguments)
    elif any(not word.startswith("-") for word in arguments):
        arguments += ["-idirafter", f"{layout.CUDA_HOME}/include", f"-L{layout.CUDA_HOME}/lib64"]
    if "-lcuda" in arguments:
        arguments.append(f"-L{layout.STUBS}")
    command = [program, *arguments]
    is_cxx = program.endswith("++") and any(word.endswith(_CXX_SUFFIXES) for word in arguments)
    if compiling and is_cxx and os.environ.get("ENVKIT_PRECOMPILE"):
        # A precompiled header is never twice the same, so ccache would only ever miss.
        command += ["-include", _precompiled_header(program, arguments)]
    elif compiling and os.path.exists("/usr/bin/ccache"):
        command.insert(0, "/usr/bin/ccache")
    if compiling:
        _hold_slot()
    os.execvp(command[0], command)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
