"""The definitions, locks and templates that come with envkit."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries these folders inside the package; a checkout has them beside it.
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent

DEFINITIONS = _ROOT / "definitions"
LOCKFILES = _ROOT / "lockfiles"
TEMPLATES = _ROOT / "templates"
DATA = _PACKAGE / "data"
INSIDE = _PACKAGE / "inside"


def stack_names() -> list[str]:
    return sorted(path.stem for path in DEFINITIONS.glob("*.toml"))
