"""Whether this machine can run a stack."""

from pathlib import Path

from envkit.diagnose.doctor.report import Report, examine
from envkit.images.origins import find_origin
from envkit.model.config import Config, load_config
from envkit.store.cache import Cache
from envkit.support.files import StrPath


def examine_machine(
    reference: StrPath | None = None,
    config: Config | None = None,
    top: Path = Path("/"),
    *,
    environment: str | None = None,
) -> Report:
    """The machine alone, or as a place to run a stack or an image. Nothing is locked or built."""
    config = config or load_config()
    needs = (
        None
        if reference is None and not environment
        else find_origin(reference, environment).needs(Cache(config))
    )
    return examine(needs, config, top)
