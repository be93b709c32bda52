"""A model from outside pbgnet, which is known only by its outputs: some columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, StrictBool

from pbgnet.certify.decisions import Outputs
from pbgnet.errors import InputError
from pbgnet.limits import MAX_CLASSES, MAX_COMPARISONS
from pbgnet.records import Count, Number, Positive, Record, Text, require
from pbgnet.tables.cells import show
from pbgnet.tables.columns import Column
from pbgnet.tables.grades import read_grades
from pbgnet.tables.labels import answer_digests, answer_indices, read_numbers
from pbgnet.tables.schema import Schema

ROUNDING_ERROR = 1e-6
"""In log-odds. A row this near a threshold counts against every claim, so the threshold can be printed and retyped."""
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True)
class PredictionColumns(Record):
    """The columns that hold them.

    Attributes:
        scores: One for each class; or of two classes, one for the class `positive`; or a number's two spreads.
        probabilities: Whether the scores are those, or in proportion to them. Otherwise (score − `shift`)·`gain`
            is taken for log-odds.
        versus: The predictions or grades of other models, to compare with.
        grade: In place of a prediction, each row's grade. With a `judge`'s column too, most rows may lack it.
        weight: Each row's sampling weight.
        estimator: The name of the model's class, if it was given as an estimator.
        percent: Whether the probabilities run from 0 to 100.
        centre: What the `shift` is of the scores that were set aside. A median is one row's score, and a mean is not.
        decimal_ties: Whether a number that is off by exactly the tolerance, as it is written, counts as right.
    """

    prediction: Text | None = None
    scores: Annotated[tuple[Text, ...], Field(max_length=MAX_CLASSES)] = ()
    positive: Count = 1
    probabilities: StrictBool = True
    shift: Number = 0.0
    gain: Positive = 1.0
    versus: Annotated[tuple[Text, ...], Field(max_length=MAX_COMPARISONS)] = ()
    percent: StrictBool = False
    centre: Literal["median", "interquartile mean"] = "median"
    decimal_ties: StrictBool = False
    estimator: Text | None = None
    grade: Text | None = None
    judge: Text | None = None
    weight: Text | None = None

    @property
    def answers(self) -> list[str]:
        """The columns that are read as the truth is."""
        return [] if self.grade else [name for name in (self.prediction, *self.versus) if name]

    @property
    def names(self) -> list[str]:
        listed = self.prediction, self.grade, *self.scores, *self.versus, self.judge, self.weight
        return [name for name in dict.fromkeys(listed) if name is not None]

    def rival(self, name: str) -> "PredictionColumns":
        return PredictionColumns(grade=name) if self.grade else PredictionColumns(name)

    @property
    def certainty(self) -> int:
        """The score that stands for a probability of one."""
        return 100 if self.percent else 1

    def said(self, table: pd.DataFrame, schema: Schema, column: str) -> np.ndarray:
        if schema.number:
            return read_numbers(table[column], replace(schema.number, name=column))
        if schema.open_answers:
            return answer_digests(table[column])
        return answer_indices(table[column], schema.classes.labels)

    def outputs(self, table: pd.DataFrame, schema: Schema) -> Outputs:
        if schema.grading is not None:
            losses = read_grades(table[self.grade], schema.grading, may_be_missing=self.judge is not None)
            return Outputs(losses[:, None], None)
        said = None if self.prediction is None else self.said(table, schema, self.prediction)
        return self.outputs_of(said, read_scores(table, self.scores), schema)

    def outputs_of(self, said: np.ndarray | None, scores: np.ndarray, schema: Schema) -> Outputs:
        """From each row's class or number, and (rows, columns) of scores. Either may be absent."""
        if schema.number and said is not None:
            return Outputs(np.column_stack([said, scores if scores.shape[1] else np.ones((len(said), 2))]), None)
        if scores.shape[1] == 0:
            return Outputs(scores, None, said)
        if not self.probabilities:
            values = (scores - self.shift) * self.gain
        elif (outside := np.argwhere((scores < 0) | (scores > self.certainty) & (len(self.scores) == 1))).size:
            row, j = outside[0]
            kind = "percentages" if self.percent else "probabilities"
            raise InputError(
                f"The scores are {kind}, but {show(self.scores[j])} is {scores[row, j]:g} in row {row + 1:,}. "
                "Correct it."
            )
        else:
            scores = scores / self.certainty
            values = np.log(scores.clip(_LEAST_PROBABILITY))
            values -= np.log((1 - scores).clip(_LEAST_PROBABILITY)) if len(self.scores) == 1 else 0.0
        if len(self.scores) == 1:
            values = np.pad(values.T, [(self.positive, 1 - self.positive), (0, 0)]).T  # by columns, for quick maxima
        return Outputs(values, np.full_like(values, ROUNDING_ERROR), said)

    def check(self) -> None:
        require(
            bool(self.prediction or self.scores) != bool(self.grade) and self.positive < 2,
            "it names no column of predictions",
        )
        require(self.grade or not self.judge, "it has a judge, and no grades")
        require(self.probabilities or not self.percent, "its percentages are no probabilities")


def read_scores(table: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """(rows, names). 93.5% is read as 93.5."""
    scores = np.empty((len(names), len(table)))
    for row, name in zip(scores, names, strict=True):
        row[:] = read_numbers(table[name], Column(name, "number", unit="%"))
    return scores.T
