"""Typed, frozen records. Pydantic checks them wherever they come in from outside: settings and files."""

import json
import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from typing import Annotated, Any, ClassVar, Self, TypeVar, cast

import numpy as np
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    StrictStr,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)
from pydantic_core import ErrorDetails, PydanticCustomError, core_schema

from pbgnet.errors import InputError

R = TypeVar("R", bound="Record")

MAX_COUNT = 10**12  # far above any number of rows, and still exact in float64
_LARGEST = 1e300  # leaves room for arithmetic below float64's limit


class Record:
    """The base of a frozen dataclass that `parse` can check. One that is built in code is not checked."""

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")

    def check(self) -> None:
        """Raise InputError if fields that are each valid do not fit together."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        fields = handler.resolve_ref_schema(handler(source)).copy()
        # Where a record occurs again, pydantic goes by its `ref`, which must lead to the check too.
        ref = fields.pop("ref", None)
        return core_schema.with_info_after_validator_function(cls._parsed, fields, ref=ref)

    def _parsed(self, info: Any) -> Self:
        self.check()
        return self


def _refuse(value: Any) -> None:
    raise PydanticCustomError("expected", "Input should be left out")


NOT_IN_JSON = GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(_refuse))
"""Marks a field that a file's header never holds."""

Arrays = dict[str, np.ndarray]
Layout = dict[str, tuple[str, tuple[int, ...]]]
"""The type and the shape of each array."""


@dataclass(frozen=True, eq=False)
class Stored(Record):
    """A record with arrays, which a file holds under its `prefix`. `parse` checks them against its `layout`."""

    arrays: Annotated[Arrays, NOT_IN_JSON] = field(default_factory=dict, kw_only=True, repr=False)

    prefix = ""

    def layout(self) -> Layout:
        return {}

    def _parsed(self, info: Any) -> Self:
        record = replace(self, arrays=under(self.prefix, info.context))
        expected = record.layout()
        for key in sorted(expected.keys() | record.arrays.keys()):
            name, array = f"{record.prefix}.{key}", record.arrays.get(key)
            require(key in expected, f"it has the unknown array {reprlib.repr(name)}")
            if array is None:
                raise InputError(f"it lacks the array {name}")
            found = (array.dtype.name, array.shape)
            require(found == expected[key], f"the array {name} is {found}, but its header calls for {expected[key]}")
            usable = ~np.isinf(array) if name.endswith("encoder.match") else np.isfinite(array)  # NaN is no category
            require(usable.all(), f"the array {name} holds a value that is not finite")
        record.check()
        return record


def under(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    """The entries whose names start with the prefix and a dot, by the rest of their names."""
    return {name.removeprefix(f"{prefix}."): each for name, each in named.items() if name.startswith(f"{prefix}.")}


def prefixed(prefix: str, named: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": each for name, each in named.items()}


def require(valid: object, problem: str) -> None:
    if not valid:
        raise InputError(problem)


def must_be(expected: str) -> WrapValidator:
    """An annotation that words any failure of the type before it as "must be `expected`"."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("expected", "Input should be {what}", {"what": expected}) from None

    return WrapValidator(validate)


def _encodable(text: str) -> str:
    text.encode()  # half a surrogate pair has no UTF-8
    return text


Text = Annotated[StrictStr, AfterValidator(_encodable), must_be("Unicode text")]
Digest = Annotated[StrictStr, Field(pattern="^[0-9a-f]{64}$"), must_be("a SHA-256 digest")]
Count = Annotated[int, Field(strict=True, ge=0, le=MAX_COUNT)]
PositiveCount = Annotated[int, Field(strict=True, ge=1, le=MAX_COUNT)]
Number = Annotated[float, Field(strict=True, ge=-_LARGEST, le=_LARGEST)]
Magnitude = Annotated[float, Field(strict=True, ge=0, le=_LARGEST)]
Positive = Annotated[float, Field(strict=True, ge=math.ulp(0), le=_LARGEST), must_be("a number above zero")]
Probability = Annotated[float, Field(strict=True, ge=0, le=1)]
Delta = Annotated[float, Field(strict=True, gt=0, lt=1)]


def parse(kind: type[R], fields: Any, name: str = "", arrays: Arrays | None = None) -> R:
    """The record that plain values describe, or an InputError that names the first bad one by its place."""
    try:
        return _adapter(cast(Any, kind)).validate_python(fields, context=arrays or {})
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], fields, name)) from None


def to_json(record: Any) -> Any:
    """A record as plain JSON values."""
    return json.loads(json.dumps(record, default=_saved_fields))


def stored_arrays(*records: Any) -> Arrays:
    """The arrays of these records and of all that they hold, by their names in a file."""
    found: Arrays = {}
    for record in records:
        if isinstance(record, Stored):
            found |= prefixed(record.prefix, record.arrays)
        if isinstance(record, Record | tuple):
            found |= stored_arrays(*(record if isinstance(record, tuple) else _saved_fields(record).values()))
    return found


def _saved_fields(record: Any) -> dict[str, Any]:
    if not is_dataclass(record):
        raise TypeError(f"JSON cannot hold a {type(record).__name__}")
    saved = (each.name for each in fields(record) if NOT_IN_JSON not in getattr(each.type, "__metadata__", ()))
    return {name: getattr(record, name) for name in saved}


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _explain(error: ErrorDetails, fields: Any, name: str) -> str:
    path = error["loc"]
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return f"{_place(name, fields, path[:-1])} lacks {path[-1]!r}"
    if error["type"] == "unexpected_keyword_argument":
        return f"{_place(name, fields, path[:-1])} has the unknown key {reprlib.repr(path[-1])}"
    found = f"{_place(name, fields, path)} is {reprlib.repr(error['input'])}"
    if error["type"] == "literal_error":
        return f"{found}, but must be one of {error['ctx']['expected']}"
    _, should, wanted = error["msg"].partition(" should ")
    return f"{found}, but must {wanted}" if should else f"{found}: {error['msg']}"


def _place(name: str, value: Any, path: tuple[int | str, ...]) -> str:
    """Such as header.history[0].risk. Pydantic's path also names the branches of unions, which are left out."""
    for key in path:
        if isinstance(key, int) and isinstance(value, list | tuple):
            name, value = f"{name}[{key}]", value[key]
        elif isinstance(value, Mapping) and key in value:
            name, value = f"{name}.{key}", value[key]
    return name.lstrip(".")
