"""Writes bytecode for one unpacked package: `python -S -B bytecode.py ROOT`, with PYTHONHASHSEED=0.

marshal's output depends on what the process has interned, so each package gets a fresh process
that imports next to nothing. The files name their paths in the image, and the time `layout.EPOCH`.
"""

import marshal
import os
import sys
from importlib._bootstrap_external import MAGIC_NUMBER

EPOCH = 1


def compile_file(root: str, path: str) -> None:
    with open(path, "rb") as stream:
        source = stream.read()
    try:
        code = compile(source, path[len(root) :], "exec", dont_inherit=True)
        data = marshal.dumps(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError, SystemError):
        # Packages ship templates, Python 2 leftovers and tests of Python's limits that nothing imports.
        return
    folder, name = os.path.split(path)
    os.makedirs(f"{folder}/__pycache__", exist_ok=True)
    header = MAGIC_NUMBER + b"".join(n.to_bytes(4, "little") for n in (0, EPOCH, len(source)))
    with open(f"{folder}/__pycache__/{name[:-3]}.{sys.implementation.cache_tag}.pyc", "wb") as out:
        out.write(header + data)


def main(root: str) -> None:
    paths = (f"{folder}/{name}" for folder, _, names in os.walk(root) for name in names)
    for path in sorted(paths):
        if path.endswith(".py") and "/lib/python3" in path[len(root) :] and not os.path.islink(path):
            compile_file(root, path)


if __name__ == "__main__":
    main(sys.argv[1].rstrip("/"))
