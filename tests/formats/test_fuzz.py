"""Seeded mutations of real files. A parser gives a result or its own error: no traceback, hang or huge read.

`-m slow` runs many more rounds, and ENVKIT_FUZZ_SEED picks others.
"""

import contextlib
import os
import random
import shutil
import subprocess
import tracemalloc

import pytest

from envkit.diagnose.audit.facts import facts_of
from envkit.diagnose.sizes import sizes_in_file
from envkit.formats import sif
from envkit.formats.apptainer import Launch
from envkit.formats.contents import contents_of_file
from envkit.formats.convert import recompress_sif
from envkit.formats.elf import open_elf
from envkit.formats.image_files import image_compression, read_image_info, squashfs_start
from envkit.formats.squashfs.read import reading
from envkit.in_image.root.gpu_trim import trim_tree
from envkit.store.packing import pack
from envkit.support.errors import EnvkitError
from tests.helpers import require
from tests.helpers.images import make_image, make_tree, noise
from tests.helpers.libraries import compile_to, set_cpu, with_gpu_code

SEED = os.environ.get("ENVKIT_FUZZ_SEED", "1")
rounds = pytest.mark.parametrize("rounds", [150, pytest.param(2500, marks=pytest.mark.slow)])


def mutants(data, regions, rounds):
    """Each has a few fields set to edge values or random ones, in `regions`. Some are also cut short."""
    chance = random.Random(SEED)
    for _ in range(rounds):
        mutant = bytearray(data)
        for _ in range(chance.choice([1, 1, 2, 4])):
            start, end = chance.choice(regions)
            width = chance.choice([1, 2, 4, 8])
            position = chance.randrange(start, end - width + 1)
            position -= position % width if chance.random() < 0.7 else 0
            top = 1 << 8 * width
            old = int.from_bytes(mutant[position : position + width], "little")
            values = [
                0,
                1,
                top - 1,
                top // 2,
                top // 2 - 1,
                old + 1,
                old - 1,
                len(data),
                chance.randrange(top),
            ]
            mutant[position : position + width] = (chance.choice(values) % top).to_bytes(width, "little")
        yield bytes(mutant[: chance.randrange(len(mutant))] if chance.random() < 0.05 else mutant)


@contextlib.contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 64 << 20
    finally:
        tracemalloc.stop()


@rounds
@pytest.mark.parametrize("part", ["elf", "fatbin"])
def test_a_mutated_library_is_read_or_called_damaged_and_trims_safely(part, rounds, cache, tmp_path):
    source = with_gpu_code("sm_80_ptx", "sm_90_lz4", "sm_90_plain", "no_kernels")
    source += "long sysconf(int); long pages(void) { return sysconf(30); }"
    path = compile_to(tmp_path / "tree/lib.so", source, "-Wl,-rpath,$ORIGIN", versions="V1 { global: *; };")
    data = set_cpu(path, "aarch64").read_bytes()
    with open_elf(str(path)) as file:
        code, dynamic = file.sections[".nv_fatbin"], file.sections[".dynamic"]
        tables = [
            (0, 64),
            (64, 2048),
            (dynamic.offset, dynamic.offset + dynamic.size),
            (len(data) - 2000, len(data)),
        ]
    starts = [
        at for at in range(code.offset, code.offset + code.size) if data.startswith(b"\x50\xed\x55\xba", at)
    ]
    regions = (
        tables
        if part == "elf"
        else [*((at, at + 96) for at in starts), (code.offset, code.offset + code.size)]
    )
    outcomes = set()
    with in_little_memory():
        for number, mutant in enumerate(mutants(data, regions, rounds)):
            path.write_bytes(mutant)
            os.utime(path, (number, number))
            facts = facts_of(str(path), cache)
            outcomes.add(facts and (facts.damage, *facts.cubins))
            trim_tree(path.parent, ["sm_90"])
            trimmed = path.read_bytes()
            assert len(trimmed) == len(mutant)
            if part == "fatbin":
                assert trimmed[: code.offset] == mutant[: code.offset]
                assert trimmed[code.offset + code.size :] == mutant[code.offset + code.size :]
    assert len(outcomes) > 2


def unpack(path, into):
    with reading(path, squashfs_start(path)) as image:
        image.unpack(into)


@rounds
@pytest.mark.parametrize("part", ["sif", "tables", "gzip", "zstd"])
def test_a_mutated_image_is_read_or_refused(part, rounds, cache, tmp_path):
    files = {"a/text": b"text " * 3000, "a/b/dense": noise(5000), "a/link": "b", "a/zeros": bytes(9000)}
    image = make_image(cache, make_tree(cache, "tree", files))
    path = tmp_path / "image"
    if part in ("sif", "tables"):
        # With its tables uncompressed, a mutation reaches the parser and not just the decompressor.
        options = [
            "-noI",
            "-noF",
            "-b",
            "4096",
            "-nopad",
            "-quiet",
            "-no-progress",
            "-all-time",
            "1",
            "-mkfs-time",
            "1",
        ]
        for tree in image.trees:
            shutil.copytree(tree.root, tmp_path / "root", symlinks=True, dirs_exist_ok=True)
        subprocess.run([require("mksquashfs"), tmp_path / "root", path, *options], check=True)
        head = sif.header("x86_64", Launch.of(image.info), path.stat().st_size)
        path.write_bytes(head + path.read_bytes())
    else:
        pack(image, "sif", path, cache, part)
    data, start = path.read_bytes(), squashfs_start(path)
    with reading(path, start) as reader:
        tables = (start + reader.head.inode_table, start + reader.head.bytes_used)
    regions = (
        [(32, 128), (4096, 4160), (4681, 4745), (4882, 4896)]
        if part == "sif"
        else [(start, start + 96), tables, tables]
    )
    readers = (
        read_image_info,
        image_compression,
        sizes_in_file,
        contents_of_file,
        lambda path: unpack(path, tmp_path / "out"),
        lambda path: recompress_sif(path, tmp_path / "copy", "gzip"),
    )
    refusals = 0
    with in_little_memory():
        for mutant in mutants(data, regions, rounds):
            path.write_bytes(mutant)
            for read in readers:
                try:
                    read(path)
                except EnvkitError:
                    refusals += 1
            shutil.rmtree(tmp_path / "out", ignore_errors=True)
    assert 0 < refusals < rounds * len(readers)
