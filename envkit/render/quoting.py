"""A user's text as a literal of each language."""

import re

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f]")


def is_one_line(text: str) -> bool:
    return not _CONTROL.search(text)


def flat(text: str) -> str:
    """For labels and help, where a line break cannot be written and a space reads the same."""
    return _CONTROL.sub(" ", text)


def docker(text: str) -> str:
    """For ENV and LABEL, which have no escape for a line break."""
    assert is_one_line(text)
    return '"' + re.sub(r'(["$\\])', r"\\\1", text) + '"'


def apptainer(text: str) -> str:
    """A shell word that Apptainer's parser passes over.

    Whatever the quoting, that parser fills in `{{ NAME }}`, trims line ends, and acts on lines that start
    with `%`, `#` or `Bootstrap:`. An empty pair of quotes parts each of those and leaves the value alone.
    Its shell keeps a backslash outside quotes, so a quote is written in double quotes.
    """
    quoted = text.replace("'", """'"'"'""").replace("\n", "''\n''")
    return "'" + re.sub(r"\{(?=\{)", "{''", quoted) + "'"


def apptainer_help(text: str) -> str:
    return re.sub(r"\{(?=\{)", "{ ", flat(text))


def nix(text: str) -> str:
    escaped = re.sub(r'(["$\\])', r"\\\1", text)
    return '"' + escaped.replace("\n", "\\n").replace("\r", "\\r") + '"'
