"""What both kinds of file share: the wrapping of their header, and the words for damage."""

from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict

from pbgnet.records import PositiveCount, Record

_LONGEST_REASON = 200


@dataclass(frozen=True)
class Envelope(Record):
    """Each kind of file adds the field that holds its header."""

    __pydantic_config__ = ConfigDict(extra="ignore")  # a later format must get as far as its version

    version: PositiveCount
    checksum: Any = None


def damage(error: Exception) -> str:
    """Why a file could not be read, in one short line."""
    return f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:_LONGEST_REASON]
