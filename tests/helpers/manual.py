"""The examples of the manual, and following them as a reader would."""

import re
from pathlib import Path
from typing import NamedTuple

from tests.helpers.stacks import write_files

ROOT = Path(__file__).parents[2]
_EXAMPLE = re.compile(
    r"^(?:<!-- needs (?P<needs>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<text>.*?)^```",
    re.MULTILINE | re.DOTALL,
)


class Example(NamedTuple):
    page: str
    language: str
    text: str
    needs: str
    """What a line such as `<!-- needs a GPU -->` above it says."""


def examples(page):
    found = _EXAMPLE.finditer((ROOT / page).read_text())
    return [Example(page, it["language"], it["text"], it["needs"] or "") for it in found if it["text"]]


def follow(steps, folder, run, replacements=()):
    """Gives `run` each line of shell, and writes each file that a first comment names. Returns the output."""
    said = ""
    for step in steps:
        text = step.text
        for old, new in dict(replacements).items():
            text = text.replace(old, new)
        if step.language not in ("sh", "console"):
            write_files(folder, {text.split()[1]: text})
        for line in text.splitlines() if step.language == "sh" else ():
            done = run(line)
            print(f"$ {line}\n{done.stdout}{done.stderr}", flush=True)
            assert bool(done.returncode) == line.endswith("# fails"), line
            said += done.stdout + done.stderr
    return said
