"""The definitions, locks and templates that come with envkit."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries these folders inside the package; a checkout has them beside it.
_ROOT = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent

DEFINITIONS = _ROOT / "definitions"
LOCKFILES = _ROOT / "lockfiles"
TEMPLATES = _ROOT / "templates"
DATA = PACKAGE / "model/data"
INSIDE = PACKAGE / "in_image"


def inside_modules(*folders: str) -> dict[str, Path]:
    """The files that make those folders of `in_image` a package `inside`, by their paths in it."""
    paths = [INSIDE / "__init__.py", *(path for name in folders for path in (INSIDE / name).glob("*.py"))]
    return {str(path.relative_to(INSIDE)): path for path in sorted(paths)}


def stack_names() -> list[str]:
    return sorted(path.stem for path in DEFINITIONS.glob("*.toml"))
