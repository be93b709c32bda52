"""Typed, frozen records. Pydantic checks them wherever they come in from outside: settings and files."""

import json
import math
import reprlib
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, ClassVar, TypeVar, cast

from pydantic import AfterValidator, ConfigDict, Field, StrictStr, TypeAdapter, ValidationError, WrapValidator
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
        return core_schema.no_info_after_validator_function(_checked, handler(source))


def _checked(record: R) -> R:
    record.check()
    return record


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


def parse(kind: type[R], fields: Any, name: str = "") -> R:
    """The record that plain values describe, or an InputError that names the first bad one by its place."""
    try:
        return _adapter(cast(Any, kind)).validate_python(fields)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], fields, name)) from None


def to_json(record: Any) -> Any:
    """A record as plain JSON values."""
    return json.loads(json.dumps(asdict(record)))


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
