"""What a certificate takes for granted, and on whose word."""

from dataclasses import dataclass
from typing import Literal

from pydantic import StrictBool

from pbgnet.claims.metrics import Label
from pbgnet.records import Count, Delta, Positive, Record, Text

Pretraining = Literal["nothing", "other data", "prior rows"]

_PRETRAINED = {
    None: "any backbone, transferred prior or earlier preprocessing never saw these rows",
    "nothing": "the weights that training started from were untrained",
    "other data": "what was trained beforehand saw only other data, which is the user's word",
    "prior rows": "the weights that training started from saw only the rows that the user set aside for that",
}
_KEPT_APART = (
    "what was built from the rows set aside (the prior, the preprocessing, a tested network) never saw the others"
)
_NOTHING_EARLIER = "no pretrained part or earlier preprocessing saw these rows"
_HELD_OUT = "the model and its preprocessing never saw the held-out rows"
_KNOWN_LABELS = "the set of labels was known beforehand"
_ONE_RUN = "this is one run (to keep the best of k runs, divide delta by k)"


@dataclass(frozen=True)
class Period(Record):
    """The times of the first and the last bound row, as text."""

    start: Text
    end: Text

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"


@dataclass(frozen=True)
class Basis(Record):
    """What the user said about the rows and the model.

    Attributes:
        independent: Whether the user gave their word that the rows are independent, so that no guard ran.
        period: Of the bound rows, if the rows were split by time.
        pretrained_on: What a frozen preprocessor, a backbone or a user's own module had been trained on.
        trained_elsewhere: Whether the model is from outside pbgnet, and was given none of the rows to learn from.
        recognises_rows: For `check`, whether the model could be tested for having seen the rows.
        prevalence: Each class with its share of new rows, if the user gave those.
        max_weight: If the rows have sampling weights, the largest that any row could have had.
        sequential: Whether the bounds hold however often rows are added and the certificate is made again.
        unlabelled: How many rows were left out for having no label.
        judged: How many rows only a judge has graded.
    """

    independent: StrictBool = False
    period: Period | None = None
    pretrained_on: Pretraining | None = None
    recognises_rows: StrictBool = False
    trained_elsewhere: StrictBool = False
    prevalence: tuple[tuple[Label, Delta], ...] = ()
    max_weight: Positive | None = None
    sequential: StrictBool = False
    unlabelled: Count = 0
    judged: Count = 0

    def of_sampling(self) -> list[str]:
        """The assumptions of a sample that is not plain."""
        said = []
        if self.prevalence:
            said.append("the rows of each class are a random sample of that class, and the prevalence is right")
        if self.max_weight is not None:
            said.append(
                "each weight is proportional to one over the row's chance to be labelled, every row had a chance, and "
                f"no weight could be above {self.max_weight:g}"
            )
        elif self.unlabelled:
            said.append(f"the labelled rows are a random sample, since {self.unlabelled:,} others were left out")
        if self.judged:
            said.append("the rows that have a true grade were picked at random")
        if self.sequential:
            said.append("each look has all the rows so far, and the same model and settings")
        return said

    def of_draws(self, noun: str) -> str:
        """The first assumption of any certificate. `noun` is what its n counts, such as "row" or "patient"."""
        word = " (that is the user's word, and was not tested)" if self.independent else ""
        if self.period is not None:
            return (
                f"the runs of consecutive rows from {self.period} are independent{word}, and later runs are like them"
            )
        if noun != "row":
            return f"the {noun}s are independent draws from one distribution{word}, and new ones come from the same one"
        return f"the rows are independent draws from one distribution{word}, and new data comes from the same one"

    def assumptions(
        self, noun: str, *, checked: bool = False, of_numbers: bool = False, held_out: bool = False
    ) -> tuple[str, ...]:
        """All of them. A `checked` model was fitted elsewhere, or earlier, and is certified on new rows.

        A model with `held_out` bounds alone has no prior to speak of.
        """
        how = "pbgnet's test would notice many such rows, but not a few" if self.recognises_rows else "the user's word"
        unseen = [f"the model never saw these rows ({how}), and was not chosen by them"]
        fitted = [_PRETRAINED[self.pretrained_on], _KEPT_APART, _ONE_RUN]
        if held_out:
            fitted = [fitted[0] if self.pretrained_on else _NOTHING_EARLIER, _HELD_OUT, _ONE_RUN]
        labels = [] if of_numbers else [_KNOWN_LABELS]
        return self.of_draws(noun), *self.of_sampling(), *labels, *(unseen if checked else fitted)

    def remarks(self, *, checked: bool = False) -> list[str]:
        """What a reader must see beside the headline. `checked` is as in `assumptions`."""
        said = []
        if self.period is not None:
            said.append(
                f"That was measured on the period from {self.period}. No bound covers a change that has not happened "
                "yet, so renew it on later rows with `pbgnet check`."
            )
        if self.independent:
            said.append("That the rows are independent is the user's word (--independent). pbgnet did not test it.")
        if checked and not self.recognises_rows:
            said.append("That the model never saw these rows is the user's word. pbgnet cannot test it for this model.")
        return said
