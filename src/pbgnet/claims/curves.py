"""What a report draws of a classifier's scores. They are estimates, and no claims."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from pbgnet.records import Probability, Record

MOST_POINTS = 200
Points = Annotated[tuple[tuple[Probability, Probability], ...], Field(max_length=MOST_POINTS)]


@dataclass(frozen=True)
class Curves(Record):
    """With two classes, both are about the second. With more, they take each class against the rest, all together.

    Attributes:
        roc: The rate of false alarms and the recall, at falling thresholds.
        calibration: For bins of rows, the mean probability and how often it came true. With more than two classes, it
            is that of the predicted class.
    """

    roc: Points
    calibration: Points
