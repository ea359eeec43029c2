"""Stands in for nvcc while a program is built: `program_nvcc.py NVCC ARGUMENTS...`.

A Makefile often lets nvcc link, or compile and link at once. nvcc then writes the names of its temporary
files into the result, and those hold its process id. Files that it is told to keep have plain names.
"""

import hashlib
import os
import sys

from . import compilers

_ONLY_COMPILING = {"-c", "--compile", "-dc", "--device-c"}
_KEEPING = ("-keep", "--keep", "-save-temps", "--save-temps")
_SOURCES = (".cu", ".c", ".cc", ".cpp", ".cxx")


def repeatable_link(arguments: list[str]) -> list[str]:
    """The options to add. There are none where nvcc links nothing, or where kept files would collide."""
    names = [os.path.splitext(os.path.basename(word))[0] for word in arguments if word.endswith(_SOURCES)]
    has_input = names or any(word.endswith((".o", ".a")) for word in arguments)
    if not has_input or _ONLY_COMPILING.intersection(arguments) or len(set(names)) < len(names):
        return []
    options = [word for word in compilers.repeatable_names(arguments) if word != "--objdir-as-tempdir"]
    if any(word.startswith(_KEEPING) for word in arguments):
        return options
    call = hashlib.sha256(os.fsencode(" ".join([os.getcwd(), *arguments]))).hexdigest()
    os.makedirs(folder := f"/tmp/nvcc-{call[:16]}", exist_ok=True)
    return [*options, "--keep", "--keep-dir", folder]


if __name__ == "__main__":
    compilers.main(sys.argv[1], [*sys.argv[2:], *repeatable_link(sys.argv[2:])])
