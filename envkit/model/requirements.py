"""What a definition says about Python packages. A lock keeps it, so that it can be resolved further alone."""

from typing import Self

from pydantic import Field

from envkit.model.base import Model
from envkit.model.definition import Definition, Source
from envkit.model.fields import PackageName, Text


class Requirements(Model):
    """Each key has the name and the meaning that it has in a definition."""

    dependencies: tuple[Text, ...] = ()
    constraint_dependencies: tuple[Text, ...] = ()
    override_dependencies: tuple[Text, ...] = ()
    no_binary_package: tuple[PackageName, ...] = ()
    exclude_dependencies: tuple[PackageName, ...] = ()
    exclude_newer: Text | None = None
    prerelease: Text | None = None
    sources: dict[PackageName, Source | tuple[Source, ...]] = Field(default_factory=dict)

    @classmethod
    def of(cls, definition: Definition) -> Self:
        return cls(**{key: getattr(definition, key) for key in cls.model_fields})
