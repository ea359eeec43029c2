"""Locked, reproducible CUDA images for LLM training. docs/reference/api.md describes these names."""

from envkit.support.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from envkit.api.public import *  # noqa: F403


__all__ = [  # noqa: F405
    "BuildError",
    "Cache",
    "EnvkitError",
    "FetchError",
    "Finding",
    "Image",
    "InputError",
    "Stack",
    "Venv",
    "__version__",
    "cache_usage",
    "diagnose_log",
    "examine_machine",
    "explain_log",
    "explain_text",
    "init",
    "open_cache",
    "prune_cache",
    "pull",
    "schema",
    "shipped_stacks",
    "sites",
    "verify_cache",
]


def __getattr__(name: str) -> object:
    """Imports the API on first use, so that `envkit --help` does not."""
    if name not in __all__:
        raise AttributeError(f"module 'envkit' has no attribute '{name}'")
    from envkit.api import public

    return getattr(public, name)
