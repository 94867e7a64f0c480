"""`Method`: the one place where a user-facing parameter is declared."""

import dataclasses
import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, ClassVar, Self, cast, dataclass_transform

from annotated_types import Ge, Gt, Le
from pydantic import ConfigDict, TypeAdapter, ValidationError
from sklearn.base import BaseEstimator

from connflow.errors import InputError, suggest

Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Fraction = Annotated[float, Ge(0), Le(1)]
Seed = Annotated[int, Ge(0)]
Tolerance = Annotated[float, Ge(1e-10), Le(1)]
Iterations = Annotated[int, Ge(1), Le(100_000)]


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A field of a `Method`, as documentation and interfaces see it."""

    name: str
    default: Any
    required: bool
    accepts: str
    description: str


@dataclass_transform(kw_only_default=True, eq_default=False)
class Method(BaseEstimator):
    """A keyword-only dataclass and scikit-learn estimator.

    Its fields become interface traits, study-file keys, the reference page and the sidecar.
    A field is documented by the string under it.
    """

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(
        use_attribute_docstrings=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Validate and convert settings; the error lists every mistake, each starting with its key."""
        lists = [name for name, spec in cls.parameters().items() if spec.accepts.startswith("a list")]
        alone = {key: [settings[key]] for key in lists if isinstance(settings.get(key), str | int | float)}
        try:
            method: Self = _adapter(cast("Any", cls)).validate_python({**settings, **alone})
        except ValidationError as error:
            raise InputError(*_explain(cls, error, settings)) from None
        method._check_together()
        return method

    @classmethod
    def parameters(cls) -> dict[str, Parameter]:
        return _parameters(cast("Any", cls))

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}  # type: ignore[attr-defined]

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.settings() | changes)

    def check_parameters(self) -> None:
        """Raise `InputError` if a field, however it was set, holds a value it may not."""
        checked = self.from_settings(self.settings()).settings()
        for name, value in self.settings().items():
            if isinstance(value, str) != isinstance(checked[name], str):
                raise InputError(f"{name}: got {value!r} but needs {self.parameters()[name].accepts}.")

    def reading(self, source: "Method | None") -> Self:
        """This method, set to read the results of `source` (None for signals); `InputError` if it cannot."""
        return self

    def _check_together(self) -> None:
        """Rules that span several fields."""


@cache
def _adapter(method: Any) -> TypeAdapter[Any]:
    return TypeAdapter(method)


@cache
def _parameters(method: Any) -> dict[str, Parameter]:
    schema = _adapter(method).json_schema()
    return {
        name: Parameter(
            name,
            spec.get("default"),
            name in schema.get("required", ()),
            _accepts(spec),
            " ".join(spec.get("description", "").split()),
        )
        for name, spec in schema["properties"].items()
    }


def _accepts(spec: Mapping[str, Any]) -> str:
    """A JSON schema in a few words."""
    if "anyOf" in spec:
        return " or ".join(_accepts(option) for option in spec["anyOf"] if option.get("type") != "null")
    if "enum" in spec or "const" in spec:
        return " or ".join(json.dumps(value) for value in spec.get("enum") or [spec["const"]])
    if spec.get("type") == "array":
        return f"a list of {_accepts(spec['items'])}"
    words = {"string": "text", "boolean": "true or false", "integer": "a whole number", "object": "a table"}
    signs = {"exclusiveMinimum": ">", "minimum": ">=", "exclusiveMaximum": "<", "maximum": "<="}
    bounds = " and ".join(f"{sign} {spec[key]:,}" for key, sign in signs.items() if key in spec)
    return f"{words.get(spec.get('type', ''), 'a number')} {bounds}".strip()


def _explain(method: type, error: ValidationError, settings: Mapping[str, Any]) -> list[str]:
    known = _parameters(method)
    messages = []
    for key in dict.fromkeys(str(item["loc"][0]) for item in error.errors()):
        if key not in known:
            messages.append(f"{key}: unknown key. {suggest(key, known)}")
        elif key not in settings:
            messages.append(f"{key}: this key is required. {known[key].description}")
        else:
            value = settings[key]
            choices = re.findall(r'"([^"]+)"', known[key].accepts)
            hint = suggest(value, choices, otherwise="") if isinstance(value, str) else ""
            messages.append(f"{key}: got {value!r} but needs {known[key].accepts}. {hint}".strip())
    return messages
