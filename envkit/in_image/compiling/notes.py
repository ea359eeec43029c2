"""What the sandbox tells the builder about a failure, apart from the log: one JSON object a line."""

import contextlib
import json

from ..common import layout

FILE = "notes.jsonl"
"""In `layout.BUILD`."""


def note(kind: str, **details: object) -> None:
    with contextlib.suppress(OSError), open(f"{layout.BUILD}/{FILE}", "a") as stream:
        stream.write(json.dumps({"kind": kind, **details}) + "\n")
