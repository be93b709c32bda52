"""From the text of `pbgnet fit`'s flags to the estimators' parameters."""

from pbgnet.errors import InputError


def widths(flag: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(width) for width in text.split(",") if width.strip().lower() not in ("", "none"))
    except ValueError:
        raise InputError(f"{flag} {text!r} is no list of widths. Write it as 100 or 100,50 or none.") from None


def column_types(declared: list[str], dropped: list[str]) -> dict[str, str] | None:
    types: dict[str, str] = {}
    for declaration in [*declared, *(f"{name}=ignored" for name in dropped)]:
        name, equals, kind = declaration.rpartition("=")
        if not equals:
            raise InputError(f"--type {declaration!r} lacks a kind. Write it as NAME=KIND, such as zip=category.")
        if types.setdefault(name, kind) != kind:
            raise InputError(f"--type and --drop make {name!r} both {types[name]} and {kind}. Keep one of them.")
    return types or None


def rate(flag: str, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    label, _, rate = text.rpartition("=")
    try:
        if label:
            return {label: float(rate)}
    except ValueError:
        pass
    raise InputError(f"{flag} {text!r} is not a class and a rate. Write it as LABEL=RATE, such as died=0.1.")


def report_by(declarations: list[str]) -> dict[str, list[str] | None] | None:
    """A column that is named again gains those values too."""
    columns: dict[str, list[str] | None] = {}
    for name, equals, values in (declaration.partition("=") for declaration in declarations):
        if name in columns and (columns[name] is None) == bool(equals):
            raise InputError(f"--report-by names {name!r} both with and without its values. Keep one of them.")
        columns[name] = [*(columns.get(name) or ()), *values.split(",")] if equals else None
    return columns or None


def image_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = text.lower().replace("x", ",").split(",")
    if len(sizes) != 3 or not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"--image-shape {text!r} is not channels, height and width. Write it as 3,64,64 or 1,28,28.")
    return tuple(map(int, sizes))
