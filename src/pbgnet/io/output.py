"""Writing tables in which a user's text stays text when a spreadsheet opens them."""

import re
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from pbgnet.sample.cells import PLAIN_NUMBER, as_text, distinct

# A spreadsheet set to another separator starts new cells within ours, so those places are guarded too.
_FORMULA = re.compile(rf"(^|[;\t\n])(?!{PLAIN_NUMBER}\Z)(?=\s*[=+\-@＝＋－＠].)", re.DOTALL)


def _guard(text: Any) -> str:
    return _FORMULA.sub(r"\1'", re.sub(r"\r\n?", "\n", str(text)))


def write_csv(frame: pd.DataFrame, stream: BinaryIO) -> None:
    """Write UTF-8 CSV without the index, with an apostrophe before any text that could start a formula."""
    guarded = {}
    for j, (_, cells) in enumerate(frame.reset_index(drop=True).items()):
        if cells.dtype.kind not in "biufM":
            codes, texts = distinct(as_text(cells))
            cells = np.array([_guard(text) for text in texts], object)[codes]
        guarded[j] = cells
    table = pd.DataFrame(guarded).set_axis([_guard(name) for name in frame.columns], axis=1)
    table.to_csv(stream, index=False, mode="wb", encoding="utf-8", errors="replace", lineterminator="\n")
