"""Stands in for gcc, g++ and nvcc during a build: `compilers.py PROGRAM CPU STANDARD ARGUMENTS...`.

It compiles for the stack's GPUs and for a fixed CPU, raises the C++ standard to torch's, makes nvcc's
output repeatable, waits for a job slot, and goes through ccache.
"""

import fcntl
import os
import re
import shlex
import signal
import sys
import time
import zlib

from ..common import layout

_TARGET_OPTIONS = ("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code")
_REPLACED_OPTIONS = ("-ccbin", "--compiler-bindir", "-t", "--threads")
_CXX_SUFFIXES = (".cpp", ".cc", ".cxx")
_SOURCES = (".cu", ".c", *_CXX_SUFFIXES)
_COMPILING = {"-c", "--compile", "-dc", "--device-c"}
_PREPROCESSING = {"-E", "--preprocess", "-M", "-MM", "--generate-dependencies"}
_KEEPING = ("-keep", "--keep", "-save-temps", "--save-temps")
_VERSION_QUERIES = (["-V"], ["--version"])
_MOST_NOTED = 1 << 16
_ONE_TARGET_MODES = {"-ptx", "--ptx", "-cubin", "--cubin"}
# ccache knows only the short spellings.
_SPELLINGS = {"--generate-dependencies-with-compile": "-MD", "--dependency-output": "-MF"}


def gencode_flags(asked: str, gpus: list[str]) -> list[str]:
    """Flags for `gpus`. Where the package `asked` for the `a` or `f` code of one, it keeps that.

    A file that asks for nothing but such code uses instructions that no other target has.
    """
    codes = sorted(set(re.findall(r"(?:compute|sm)_(\d+)([af]?)\b", asked)))
    special = [(digits, suffix) for digits, suffix in codes if suffix]
    only_special = bool(special) and {digits for digits, _ in codes} == {digits for digits, _ in special}
    cubins, ptx = list[str](), list[str]()
    for gpu in gpus:
        target = gpu.removeprefix("sm_").removesuffix("+ptx")
        number = int(target.rstrip("af"))
        kept = [
            digits + suffix
            for digits, suffix in special
            if int(digits) == number or (suffix == "f" and number // 10 * 10 <= int(digits) <= number)
        ]
        cubins += kept if kept or only_special else [target]
        if gpu.endswith("+ptx") and not only_special:
            ptx.append(target)
    if only_special and not cubins:
        # The package still links this file's functions, though none of the stack's GPUs will call them.
        cubins = ["".join(special[0])]
    flags = [f"-gencode=arch=compute_{code},code=sm_{code}" for code in cubins]
    return list(dict.fromkeys([*flags, *(f"-gencode=arch=compute_{it},code=compute_{it}" for it in ptx)]))


def for_fixed_cpu(arguments: list[str], baseline: str, is_nvcc: bool) -> list[str]:
    """`baseline` stands for the building machine's CPU, and for gcc's default, which has no wide vectors.

    nvcc gets no default, because its front end cannot read all the headers that the vectors switch on.
    """
    arguments = [re.sub(r"-m(?:arch|cpu)=native[\w+]*", f"-march={baseline}", word) for word in arguments]
    arguments = [word.replace("-mtune=native", "-mtune=generic") for word in arguments]
    if is_nvcc or any(word.startswith(("-march=", "-mcpu=")) for word in arguments):
        return arguments
    return [f"-march={baseline}", *arguments]


def with_standard(arguments: list[str], least: int) -> list[str]:
    """Raises `-std`, in each of its spellings, to that year of C++."""

    def raised(found: re.Match[str]) -> str:
        year = {"0x": 11, "1y": 14, "1z": 17}.get(found[2]) or int(found[2])
        return f"{found[1]}{least}" if year < least else found[0]

    pattern = re.compile(r"((?:^|std=)(?:c|gnu)\+\+)(1[147yz]|0x|2\d)\b")
    if not any(pattern.search(word) or "++2" in word for word in arguments):
        return [*arguments, f"-std=c++{least}"]
    return [pattern.sub(raised, word) for word in arguments]


def _includes_torch(arguments: list[str]) -> bool:
    """CMake hands nvcc its include folders in a file."""
    texts = list(arguments)
    for path in (word.rpartition("=")[2].removeprefix("@") for word in arguments if word.endswith(".rsp")):
        if os.path.isfile(path):
            with open(path, errors="replace") as stream:
                texts.append(stream.read())
    return any("/torch/include" in text for text in texts)


def nvcc_arguments(arguments: list[str], gpus: list[str], host_compiler: str) -> list[str]:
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


def repeatable_names(arguments: list[str]) -> list[str]:
    """nvcc puts its process id into temporary files' names, and into symbols if a file has only templates.

    The names reach the result. Files beside the object, and files that it is told to keep, have plain ones.
    """
    names = [os.path.splitext(os.path.basename(word))[0] for word in arguments if word.endswith(_SOURCES)]
    compiling = _COMPILING.intersection(arguments)
    has_input = names or any(word.endswith((".o", ".a")) for word in arguments)
    kept_files_collide = len(set(names)) < len(names)
    if not compiling and (not has_input or kept_files_collide or _PREPROCESSING.intersection(arguments)):
        return []
    output = arguments[arguments.index("-o") + 1] if "-o" in arguments[:-1] else ""
    sources = [os.path.abspath(word) for word in arguments if word.endswith((".cu", *_CXX_SUFFIXES))]
    seed = zlib.crc32(os.fsencode(" ".join([*sources, output])))
    if os.path.exists(layout.UNIT_HEADER):
        options = ["-include", layout.UNIT_HEADER, f"-DENVKIT_UNIT=envkit_unit_{seed}"]
    else:
        options = [] if any("frandom-seed" in word for word in arguments) else [f"--frandom-seed={seed}"]
    if compiling:
        return ["--objdir-as-tempdir", *options]
    if any(word.startswith(_KEEPING) for word in arguments):
        return options
    call = zlib.crc32(os.fsencode(" ".join([os.getcwd(), *arguments])))
    os.makedirs(folder := f"/tmp/nvcc-{call:08x}", exist_ok=True)
    return [*options, "--keep", "--keep-dir", folder]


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


def _precompiled_header(program: str, arguments: list[str]) -> str:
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


def _run(command: list[str]) -> int:
    """Notes a failed command with its messages, because the build's log has only what the package asked."""
    reading, writing = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, writing, 2)]
    child = os.posix_spawn(command[0], command, os.environ, file_actions=actions, setsigdef=[signal.SIGPIPE])
    os.close(writing)
    said = b""
    while block := os.read(reading, _MOST_NOTED):
        sys.stderr.buffer.write(block)
        sys.stderr.buffer.flush()
        said = said if len(said) > _MOST_NOTED else said + block
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status:
        from .notes import note

        note("command", words=command[command[0] == "/usr/bin/ccache" :], said=said.decode(errors="replace"))
    return status if status >= 0 else 128 - status


def _take_flags(variable: str) -> list[str]:
    """nvcc would read these itself, unseen by ccache and by the rules here."""
    return shlex.split(os.environ.pop(variable, ""))


def main(program: str, baseline: str, least_standard: int, arguments: list[str]) -> int:
    is_nvcc = program.endswith("nvcc")
    if is_nvcc and arguments not in _VERSION_QUERIES:
        arguments = [*_take_flags("NVCC_PREPEND_FLAGS"), *arguments, *_take_flags("NVCC_APPEND_FLAGS")]
    compiling = bool(_COMPILING.intersection(arguments))
    has_input = "-" in arguments or any(not word.startswith("-") for word in arguments)
    if has_input or any("=native" in word for word in arguments):
        arguments = for_fixed_cpu(arguments, baseline, is_nvcc)
    is_cxx = any(word.endswith((".cu", *_CXX_SUFFIXES)) for word in arguments)
    if least_standard and is_cxx and _includes_torch(arguments):
        arguments = with_standard(arguments, least_standard)
    if is_nvcc:
        if arguments not in _VERSION_QUERIES:
            gpus = os.environ["ENVKIT_GPUS"].split()
            arguments = nvcc_arguments(arguments, gpus, os.environ["ENVKIT_HOST_COMPILER"])
        arguments += repeatable_names(arguments)
    elif any(not word.startswith("-") for word in arguments):
        arguments += ["-idirafter", f"{layout.CUDA_HOME}/include", f"-L{layout.CUDA_HOME}/lib64"]
    if "-lcuda" in arguments or "-lnvidia-ml" in arguments:
        arguments.append(f"-L{layout.STUBS}")
    command = [program, *arguments]
    if compiling and is_cxx and program.endswith("++") and os.environ.get("ENVKIT_PRECOMPILE"):
        # A precompiled header is never twice the same, so ccache would only ever miss.
        command += ["-include", _precompiled_header(program, arguments)]
    elif compiling and os.path.exists("/usr/bin/ccache"):
        command.insert(0, "/usr/bin/ccache")
        os.environ.pop("CCACHE_DISABLE", None)
    if compiling:
        _hold_slot()
    return _run(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:]))
