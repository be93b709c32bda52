"""From the text of `pbgnet fit`'s flags to the estimators' parameters."""

from pbgnet.errors import InputError


def widths(flag: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(width) for width in text.split(",") if width.strip().lower() not in ("", "none"))
    except ValueError:
        raise InputError(f"{flag} {text!r} is no list of widths. Write it as 100 or 100,50 or none.") from None


def column_types(declared: list[str], dropped: list[str]) -> dict[str, str] | None:
    types = {}
    for declaration in declared:
        name, equals, kind = declaration.rpartition("=")
        if not equals:
            raise InputError(f"--type {declaration!r} lacks a kind. Write it as NAME=KIND, such as zip=category.")
        types[name] = kind
    return types | dict.fromkeys(dropped, "ignored") or None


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
    parts = (declaration.partition("=") for declaration in declarations)
    return {name: values.split(",") if equals else None for name, equals, values in parts} or None


def image_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = text.lower().replace("x", ",").split(",")
    if len(sizes) != 3 or not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"--image-shape {text!r} is not channels, height and width. Write it as 3,64,64 or 1,28,28.")
    return tuple(map(int, sizes))
