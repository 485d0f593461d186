"""The parts of a spec that are chosen by `type`: methods, losses, geometries and the like.

A class becomes available under the names in its `type` as soon as it is defined. That holds for
the built-in classes and for plug-ins alike. `ftml.registry` looks the names up.
"""

from collections import defaultdict
from typing import Annotated, Any, ClassVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    model_validator,
)

from ftml.field_docs import describe_fields


def _printable(text: str) -> str:
    if any(ord(character) < 32 or ord(character) == 127 for character in text):
        raise ValueError("must not hold control characters")
    return text


Text = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_printable)]
Positive = Annotated[float, Field(ge=1e-12, le=1e12)]

KNOWN: dict[str, dict[str, type["Component"]]] = defaultdict(dict)
"""Every class that has been defined, by its role and then by its name."""


class Section(BaseModel):
    """A part of a spec. Unknown keys, NaN and loose types such as `true` for 1 are refused."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        frozen=True,
        allow_inf_nan=False,
        json_schema_extra=describe_fields,
        defer_build=True,
    )


class Component(Section):
    """A class whose fields are its settings, and whose `type` is a `Literal` of its names."""

    role: ClassVar[str]
    type: str

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name in cls.names():
            taken = KNOWN[cls.role].get(name, cls)
            # A notebook's cell may be run again.
            if (taken.__module__, taken.__name__) != (cls.__module__, cls.__name__):
                owner = f"{taken.__module__}.{taken.__name__}"
                raise TypeError(f"the {cls.role} {name!r} is already defined by {owner}")
            KNOWN[cls.role][name] = cls

    @classmethod
    def names(cls) -> tuple[str, ...]:
        """Those that it declares itself. A subclass that declares none is only a base."""
        return get_args(cls.model_fields["type"].annotation) * ("type" in cls.__annotations__)


def is_plugin(cls: type) -> bool:
    return cls.__module__.partition(".")[0] != "ftml"


def _hide_default(schema: dict[str, Any]) -> None:
    del schema["default"]


class Labelled(Section):
    """A method of any kind of experiment."""

    type: str
    label: Text = Field("", json_schema_extra=_hide_default)
    """The method's name in results. Default: its type."""

    @model_validator(mode="before")
    @classmethod
    def _default_label(cls, value: Any) -> Any:
        if isinstance(value, dict) and isinstance(value.get("type"), str):
            return {"label": value["type"], **value}
        return value
