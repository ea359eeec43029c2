"""The example of docs/guides/extras.md, as files."""

import contextlib
import re
from pathlib import Path

from tests.helpers.apt import running_repository
from tests.helpers.stacks import write_files

PAGE = Path(__file__).parents[2] / "docs/guides/extras.md"
OUTPUT = r"Hello from the image\n/opt/conda/bin/zstd\n\d+ working GPUs, \d+ NUMA nodes\n"


@contextlib.contextmanager
def example(folder):
    """Yields the definition. Its apt repository is served on loopback meanwhile."""
    files = dict(re.findall(r"(?ms)^```\w+\n(?:#|//) (\S+)\n(.*?)^```", PAGE.read_text()))
    with running_repository(folder / "repository") as repository:
        repository.add("site-tools", "1", architecture="all")
        repository.publish()
        repository.write_key(folder / "site.asc")
        definition = files["tools.toml"].replace("https://apt.example.org/debian", repository.url)
        # A fixed date keeps the downloads of earlier runs useful.
        write_files(folder, files | {"tools.toml": f'exclude-newer = "2026-04-01"\n{definition}'})
        (folder / "greet").chmod(0o755)
        yield folder / "tools.toml"
