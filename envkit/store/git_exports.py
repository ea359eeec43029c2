"""The files of a commit as a tar with the same bytes on every machine, so that a lock can hold its hash."""

import tarfile
from pathlib import Path


def export(checkout: Path, out: Path) -> None:
    """`checkout` is a tar that holds a working tree as `source/`."""
    with tarfile.open(checkout) as packed, tarfile.open(out, "w", format=tarfile.GNU_FORMAT) as exported:
        for member in sorted(packed, key=lambda member: member.name):
            parts = member.name.split("/")[1:]
            if ".git" in parts or member.isdir():
                continue
            plain = tarfile.TarInfo("/".join(parts))
            plain.type, plain.size, plain.linkname = member.type, member.size, member.linkname
            plain.mode = 0o755 if member.mode & 0o100 else 0o644
            exported.addfile(plain, packed.extractfile(member) if member.isfile() else None)
