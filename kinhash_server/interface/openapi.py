"""The OpenAPI description of a service, from its methods' types and docstrings."""

import inspect
from dataclasses import dataclass
from types import GenericAlias
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode, JsonSchemaValue

from kinhash_server.interface import wire
from kinhash_server.interface.calls import Calls


@dataclass
class Error:
    """Why a call failed. `error` names the class, such as NotFoundError; `message` gives the remedy."""

    error: str
    message: str


class _WithArrays(GenerateJsonSchema):
    def is_instance_schema(self, schema: object) -> JsonSchemaValue:
        return {"type": "array", "items": {}}


def describe(calls: Calls, title: str) -> dict[str, Any]:
    config = ConfigDict(arbitrary_types_allowed=True)
    types: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = [("", "serialization", TypeAdapter(Error))]
    for name, call in calls.items():
        # Pydantic takes no config for a bare dataclass, so the result is described as a list's item.
        results: Any = GenericAlias(list, call.types["return"])
        types.append((name, "validation", TypeAdapter(call.arguments)))
        types.append((name, "serialization", TypeAdapter(results, config=config)))
    schemas, shared = TypeAdapter.json_schemas(
        types, ref_template="#/components/schemas/{model}", schema_generator=_WithArrays
    )

    def content(description: str, schema: JsonSchemaValue) -> dict[str, Any]:
        return {"description": description, "content": {wire.JSON: {"schema": schema}}}

    paths = {
        f"/{name}": {
            "post": {
                "operationId": name,
                "description": f"{inspect.getdoc(call.method) or ''}\n\nNeeds the {call.role} role.".strip(),
                "requestBody": content("The arguments.", schemas[name, "validation"]) | {"required": True},
                "responses": {
                    "200": content("The result.", schemas[name, "serialization"]["items"]),
                    "default": content("The call failed.", schemas["", "serialization"]),
                },
            }
        }
        for name, call in calls.items()
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": "1"},
        "servers": [{"url": wire.PREFIX}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
