"""Finding the class that a spec names, among the built-in ones and then the plug-ins."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
)
from pydantic_core import CoreSchema, core_schema

from ftml.components import KNOWN, Component, Labelled, Section
from ftml.errors import InputError


class SettingRange(Section):
    """A method's setting that `tune` chooses. It has one of these keys."""

    # This class only describes a range in the JSON schema. `ftml.specs.ranges` reads one.
    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    uniform: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    loguniform: Annotated[list[float], Field(min_length=2, max_length=2)] | None = None
    choice: Annotated[list[Any], Field(min_length=1)] | None = None


def _allow_ranges(properties: dict[str, Any], handler: GetJsonSchemaHandler) -> None:
    SettingRange.model_rebuild()
    tuned = handler(core_schema.union_schema([SettingRange.__pydantic_core_schema__]))
    for name, own in properties.items():
        if name not in ("type", "label") and tuned not in own.get("anyOf", ()):
            about = {key: own.pop(key) for key in ("title", "description", "default") if key in own}
            properties[name] = about | {"anyOf": [own, tuned]}


class Unknown(InputError):
    """No component of this role has the name. `failures` are the plug-ins that did not import."""

    def __init__(self, role: str, name: Any, failures: list[str]) -> None:
        cause = f"{name!r:.80} is not one of {', '.join(map(repr, KNOWN[role]))}"
        super().__init__("type", "; ".join([cause, *failures]))
        self.role, self.name, self.failures = role, name, failures


def find(role: str, name: Any) -> type[Component]:
    """The class of this name. Plug-ins are imported when a name is not yet known."""
    failures = _load_plugins() if isinstance(name, str) and name not in KNOWN[role] else []
    if not isinstance(name, str) or name not in KNOWN[role]:
        raise Unknown(role, name, failures)
    return KNOWN[role][name]


def _load_plugins() -> list[str]:
    # Most specs name nothing but built-in classes, and should not wait for this import.
    from ftml import plugins

    return plugins.load()


@dataclass(frozen=True)
class OneOf:
    """Marks a field as any known component of its role: a name, or `type` with settings."""

    role: str
    default: str | None = None
    brief: bool = False
    """Whether one that has no settings is stored as its name alone."""

    def parse(self, value: Any) -> Any:
        if isinstance(value, Component) and value.role == self.role:
            return value
        value = {"type": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            raise ValueError("must be a name, or a mapping of keys to values")
        if (name := value.get("type", self.default)) is None:
            raise InputError("type", "is required")
        return find(self.role, name).model_validate(value | {"type": name})

    def _dump(self, component: Component, info: core_schema.SerializationInfo) -> Any:
        settings = component.model_dump(mode=info.mode)
        return component.type if self.brief and len(settings) == 1 else settings

    def __get_pydantic_core_schema__(self, _: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        dump = core_schema.plain_serializer_function_ser_schema(self._dump, info_arg=True)
        return core_schema.no_info_plain_validator_function(self.parse, serialization=dump)

    def __get_pydantic_json_schema__(self, _: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        known, forms = dict(KNOWN[self.role]), []
        for cls in dict.fromkeys(known.values()):
            cls.model_rebuild()
            # As the member of a union, it gets a schema of its own name.
            forms.append(handler(core_schema.union_schema([cls.__pydantic_core_schema__])))
            described = handler.resolve_ref_schema(forms[-1])
            # The rest of a docstring, with its formulas and examples, is for readers of the code.
            described["description"] = described.get("description", "").partition("\n\n")[0]
            if issubclass(cls, Labelled):
                _allow_ranges(described["properties"], handler)
            if self.default in cls.names():
                described["required"] = [key for key in described["required"] if key != "type"]
        return {"anyOf": [{"type": "string", "enum": [*known]}, *forms]}
