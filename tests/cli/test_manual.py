"""The references that are generated as the site is built."""

import pytest

from envkit.cli.commands import COMMANDS
from envkit.diagnose.causes import catalogue
from scripts.manual import DOCS, FILES, expanded, meanings, tables


def page(name):
    return expanded((DOCS / f"reference/{name}.md").read_text())


def test_every_command_is_listed_with_its_options_and_examples():
    text = page("commands")
    assert [name for name in COMMANDS if f"\n### envkit {name}" not in text] == []
    assert "| `--max-size SIZE` |" in text and "```sh\nenvkit cache prune --max-size" in text


@pytest.mark.parametrize("file", FILES)
def test_every_key_has_a_docstring(file):
    assert [
        (path, key) for path, it in tables(FILES[file]) for key, text in meanings(it).items() if not text
    ] == []


def test_a_key_is_listed_with_its_type_and_default():
    text = page("keys")
    assert "| `memory-per-job` | number | GiB that one compiler process needs. Default: `3`. |" in text
    assert "| `scheduler` | `slurm`, `pbs` |" in text and "### `sources.NAME`" in text


def test_every_cause_is_listed():
    text = page("causes")
    assert [name for name in catalogue() if f"\n### {name}\n" not in text] == []
