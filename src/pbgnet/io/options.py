"""What a user can say about a file, where the file itself leaves doubt."""

from dataclasses import dataclass
from typing import Any

from pbgnet.errors import InputError
from pbgnet.io.limits import MAX_SPARSE_FEATURES

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """Overrides of what is otherwise detected. Each field is the command's flag of the same name."""

    header: bool | None = None
    separator: str | None = None
    decimal: Any = None
    encoding: str | None = None
    sheet: str | int | None = None
    first_index: int | None = None
    quote: str | None = None
    exact_labels: bool | None = None  # False is --merge-labels
    features: int | None = None
    image_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.separator is not None:
            separator = _SEPARATORS.get(self.separator.lower(), self.separator)
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise InputError(
                    f"--separator {self.separator!r} cannot part fields. Give one ASCII character, "
                    "or the word tab or space."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal {self.decimal!r} is no decimal mark. Give '.' or ','.")
        if self.first_index not in (None, 0, 1):
            raise InputError(f"--first-index {self.first_index!r} is no first index. Give 0 or 1.")
        if self.quote not in (None, '"', "'", "none") or (self.quote is not None and self.quote == self.separator):
            raise InputError(f"--quote {self.quote!r} is no quotation mark. Give \"'\", '\"' or none.")
        if self.features is not None and not 1 <= self.features <= MAX_SPARSE_FEATURES:
            raise InputError(f"--features is {self.features}, but must be from 1 to {MAX_SPARSE_FEATURES:,}.")
