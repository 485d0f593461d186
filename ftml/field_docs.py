"""Describing a pydantic model's fields, in its JSON Schema, by the docstrings under them.

pydantic's own `use_attribute_docstrings` reads the source of each class as it is defined, which
takes a third of the time that importing ftml does. Here it is read only when a schema is asked for.
"""

import ast
import functools
import inspect
import itertools
import textwrap
from typing import Any

from pydantic import BaseModel


def describe_fields(schema: dict[str, Any], model: type[BaseModel]) -> None:
    """Add the descriptions. It is meant as the `json_schema_extra` of a model's configuration."""
    for name, field in model.model_fields.items():
        declaring = next(cls for cls in model.__mro__ if name in inspect.get_annotations(cls))
        described = schema["properties"].get(field.alias or name)
        if described is not None and (text := _docstrings(declaring).get(name)):
            described.setdefault("description", text)


@functools.cache
def _docstrings(cls: type) -> dict[str, str]:
    """By the name of the field. A class that was defined at a prompt has no source, and so none."""
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(cls))).body
    except (OSError, SyntaxError, TypeError):
        return {}
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in itertools.pairwise(definition.body):
        match pair:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = inspect.cleandoc(text)
    return found
