"""What a user can say about a file, where the file itself leaves doubt."""

from dataclasses import dataclass

from pbgnet.errors import InputError

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass(frozen=True)
class ReadOptions:
    """Overrides of what is otherwise detected. Each field is the command's flag of the same name."""

    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    first_index: int | None = None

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
