"""envkit schema"""

from typing import Annotated

import typer

from envkit.cli.terminal import JsonFlag, emit


def command(
    recipe: Annotated[
        bool, typer.Option("--recipe", help="Print the schema of recipe.toml instead.")
    ] = False,
    as_json: JsonFlag = True,
) -> None:
    """Print the JSON Schema of definitions, for editors."""
    from envkit.intake.schema import definition_schema, recipe_schema

    emit(recipe_schema() if recipe else definition_schema())
