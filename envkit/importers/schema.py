"""JSON Schemas of definitions and recipes, for editors."""

from typing import Any

from envkit.model.cuda import table
from envkit.model.definition import Definition
from envkit.model.platforms import NAMES
from envkit.model.recipe import Recipe

DIALECT = "https://json-schema.org/draft/2020-12/schema"


def definition_schema() -> dict[str, Any]:
    """The model's own schema, with what its validators know and its types cannot say."""
    schema = _for_toml(Definition.model_json_schema())
    # An environment is a definition too, so pydantic puts the whole under $defs.
    del schema["$ref"]
    schema |= schema["$defs"].pop("Definition")
    schema["properties"]["environments"]["additionalProperties"] = {"$ref": "#"}
    keys, gpus = schema["properties"], table().gpus
    keys["python"]["pattern"] = r"^3\.(1[1-9]|[2-9]\d)(\.\d+)?$"
    keys["cuda"]["enum"] = list(table().toolkits)
    keys["platforms"]["items"]["enum"] += [names.debian for names in NAMES.values()]
    keys["gpus"]["items"]["examples"] = [*gpus, *(name for gpu in gpus.values() for name in gpu.names)]
    schema["$defs"]["Source"]["oneOf"] = [{"required": [key]} for key in ("index", "git", "url", "path")]
    return {"$schema": DIALECT, **schema}


def recipe_schema() -> dict[str, Any]:
    return {"$schema": DIALECT, **_for_toml(Recipe.model_json_schema())}


def _for_toml(schema: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so an editor must not offer one."""
    for model in (schema, *schema.get("$defs", {}).values()):
        for key in model.get("properties", {}).values():
            key.pop("title", None)
            if "anyOf" in key:
                choices = [choice for choice in key.pop("anyOf") if choice != {"type": "null"}]
                key.update(choices[0] if len(choices) == 1 else {"anyOf": choices})
            if key.get("default") is None or "$ref" in key:
                key.pop("default", None)
            if "patternProperties" in key:
                key["additionalProperties"] = False
    return schema
