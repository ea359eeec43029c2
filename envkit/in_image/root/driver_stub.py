"""Writes a libcuda.so to link against, for either CPU and with no compiler. NVIDIA's wheels have none.

As in NVIDIA's own stub, its name is libcuda.so.1, so what links to it loads the host's driver, and each
function returns CUDA_ERROR_STUB_LIBRARY.
"""

import re
import struct

_MACHINES = {"x86_64": 62, "aarch64": 183}
_RETURN_STUB_ERROR = {
    "x86_64": bytes.fromhex("b822000000 c3 0000"),  # mov eax, 34; ret
    "aarch64": bytes.fromhex("40048052 c0035fd6"),  # mov w0, 34; ret
}
_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
_SECTION, _SYMBOL = struct.Struct("<IIQQQQIIQQ"), struct.Struct("<IBBHQQ")
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_READ_RUN, _READ_WRITE = 5, 6
_GLOBAL_FUNCTION = 0x12
_PAGE = 0x10000
_WRITABLE_COPY = 0x1000000
"""The file is mapped a second time at this address, since a loader writes to the dynamic section."""
_SECTIONS = (b".text", b".dynstr", b".dynsym", b".hash", b".dynamic")
_SONAME = b"libcuda.so.1"


def driver_stub(header: bytes, cpu: str) -> bytes:
    """`header` is the text of cuda.h, which names the functions."""
    functions = sorted(set(re.findall(rb"\bcu[A-Z]\w+", header)))
    # cuda.h adds these endings with macros, for code that has a default stream in each thread.
    wrapped = re.findall(rb"__CUDA_API_(PTDS|PTSZ)\((cu\w+)\)", header)
    functions += sorted({name + b"_" + ending.lower() for ending, name in wrapped})
    strings, offsets = bytearray(b"\0"), {}
    for name in (_SONAME, *_SECTIONS, *functions):
        offsets[name] = len(strings)
        strings += name + b"\0"

    body = bytearray(_HEADER.size + 4 * _SEGMENT.size)
    sections = [bytes(_SECTION.size)]

    def add(name: bytes, kind: int, flags: int, data: bytes, link: int = 0, entry_size: int = 0) -> int:
        body.extend(bytes(-len(body) % 8))
        start, first_global = len(body), int(name == b".dynsym")
        address = start + (_WRITABLE_COPY if name == b".dynamic" else 0)
        fields = (offsets[name], kind, flags, address, start, len(data), link, first_global, 8, entry_size)
        sections.append(_SECTION.pack(*fields))
        body.extend(data)
        return start

    code = add(b".text", 1, 6, _RETURN_STUB_ERROR[cpu])
    names = add(b".dynstr", 3, 2, bytes(strings))
    table = b"".join(_SYMBOL.pack(offsets[name], _GLOBAL_FUNCTION, 0, 1, code, 8) for name in functions)
    symbols = add(b".dynsym", 11, 2, bytes(_SYMBOL.size) + table, 2, _SYMBOL.size)
    # One bucket, whose chain runs from the last symbol to the first.
    words = (1, len(functions) + 1, len(functions), 0, *range(len(functions)))
    hashes = add(b".hash", 5, 2, struct.pack(f"<{len(words)}I", *words), 3, 4)
    # DT_SONAME, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
    tags = {14: offsets[_SONAME], 4: hashes, 5: names, 6: symbols, 10: len(strings), 11: _SYMBOL.size, 0: 0}
    dynamic = add(b".dynamic", 6, 3, b"".join(struct.pack("<QQ", *tag) for tag in tags.items()), 2, 16)

    end, address, size = len(body), dynamic + _WRITABLE_COPY, len(body) - dynamic
    segments = (
        (_LOAD, _READ_RUN, 0, 0, 0, dynamic, dynamic, _PAGE),
        (_LOAD, _READ_WRITE, dynamic, address, address, size, size, _PAGE),
        (_DYNAMIC, _READ_WRITE, dynamic, address, address, size, size, 8),
        (_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
    )
    tables = (_HEADER.size, _SEGMENT.size, len(segments), _SECTION.size, len(sections), 2)
    head = _HEADER.pack(b"\x7fELF\2\1\1", 3, _MACHINES[cpu], 1, 0, _HEADER.size, end, 0, *tables)
    head += b"".join(_SEGMENT.pack(*segment) for segment in segments)
    return head + body[len(head) :] + b"".join(sections)
