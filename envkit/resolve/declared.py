"""The requirements that a locked package declares."""

import json
from pathlib import Path

from envkit.diagnose.refusals.wheel_contents import read_wheel
from envkit.formats.wheel import read_metadata
from envkit.model.lock import Package, Source
from envkit.store import kinds
from envkit.store.downloads import Downloader
from envkit.support.files import holds_json


def requires_dist(found: Package | Source, downloader: Downloader) -> list[str]:
    if isinstance(found, Source):
        return list(found.requires_dist)

    def make(staged: Path) -> None:
        metadata = read_wheel(found, downloader, read_metadata)
        staged.write_text(json.dumps(metadata.get_all("Requires-Dist", [])))

    entry = downloader.cache.entry(kinds.METADATA, f"{found.sha256}-requires", make, holds_json)
    return list(json.loads(entry.read_bytes()))
