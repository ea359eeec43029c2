"""A reason to refuse a stack, with the packages that it is about."""

from collections.abc import Sequence

from envkit.support.errors import InputError


class Refusal(InputError):
    def __init__(
        self, message: str, *, remedy: str, cause: str, packages: Sequence[str] = (), cuda: str = ""
    ) -> None:
        """The first of `packages` is the one that the suggested `allow` entry names.

        `cuda` is the toolkit with which the fault would not arise, if there is one.
        """
        super().__init__(message, remedy=remedy, cause=cause)
        self.packages, self.cuda = tuple(packages), cuda
