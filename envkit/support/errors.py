"""Every failure that a user is meant to see, with its exit status."""

from envkit.in_image.common.redaction import redact


class EnvkitError(Exception):
    """Says what happened; `remedy` says what to do next; `cause` is a name from the docs.

    Credentials are taken out of both texts here, so no code that raises an error has to think of them.
    """

    exit_status = 1
    default_cause = "failed"

    def __init__(self, message: str, *, remedy: str = "", cause: str = "") -> None:
        self.message = redact(message)
        self.remedy = redact(remedy)
        super().__init__(self.message)
        self.cause = cause or self.default_cause


class InputError(EnvkitError):
    """Bad input, or a stack that cannot work."""

    exit_status = 2
    default_cause = "bad-input"


class BuildError(EnvkitError):
    """A compile, an assembly or an engine failed."""

    default_cause = "build-failed"


class FetchError(EnvkitError):
    """A server could not be reached, refused, or sent the wrong bytes."""

    default_cause = "download-failed"


class NotFoundError(FetchError):
    """A server answered that it does not have the file."""


class NoGpuError(EnvkitError):
    """GPU checks could not run."""

    exit_status = 3
    default_cause = "gpu-not-passed-to-container"
