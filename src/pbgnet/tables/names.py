"""The names of columns: finding one that was typed another way, and what a name says of its column."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from pbgnet.tables.cells import show, tidy

_ID_WORD = re.compile(r"(?:^|[\W_])(?:id|uuid|guid|identifier)$|^id[\W_]|^(?:idx|row|rowid|unnamed: 0)$")
_PERSON = re.compile(
    r"(?:patient|subj(?:ect)?|participant|person|customer|client|user|member|account|household|speaker|student|nhs)"
    r"[\W_]*(?:id|no|nr|num(?:ber)?|code|key)?|mrn|pid|usubjid"
)

_SOMEONE = (
    r"(?:patient|subject|participant|person|cust(?:omer)?|client|user|member|acc(?:oun)?t|student|emp(?:loyee)?|staff"
    r"|owner|author|agent|doctor|driver|buyer|seller|sender|recipient|contact|passenger|applicant|respondent|holder)"
)
_PERSONAL = re.compile(
    rf"(?:.* )?(?:{_SOMEONE} ?(?:id|no|nr|num(?:ber)?|key|name)|(?:first|last|full|sur|given|family|nick) ?name"
    r"|(?:phone|mobile|card|passport|licen[cs]e|policy|security) ?(?:no|nr|num(?:ber)?)|ssn|iban|mrn)"
)
_MAYBE_PERSONAL = re.compile(rf"name|(?:.* )?(?:{_SOMEONE}|e ?mail|(?:tele)?phone|login|address|ip)")
_CATEGORY = re.compile(
    r"\b(?:post(?:al)? ?code|zip ?(?:code)?|plz|make|model|brand|occupation|job|country|state|county|region|city|town"
    r"|district|category|type|class|diagnosis)\b"
)
_SAMPLING_WEIGHT = re.compile(
    r"(?:samp(?:le|ling)?|survey|design|row|case|label(?:l?ing)?|importance|ip|ipw|p|svy|final"
    r"|inv(?:erse)?(?: prob\w*)?) ?(?:weights?|wt|wgt)|ip[ts]?w|inv(?:erse)? ?prob\w*"
    r"|(?:sampl(?:e|ing)|inclusion|selection) ?(?:prob(?:ability)?|rate|fraction|chance)"
)


def _letters(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", tidy(name))


def locate(wanted: Sequence[str], present: Sequence[str]) -> list[int | None]:
    """The position in `present` of each wanted name, or None. No position is given out twice.

    Exact matches come first, then those that ignore case and padding, then those that ignore word breaks.
    """
    found: list[int | None] = [None] * len(wanted)
    spellings: tuple[Callable[[str], str], ...] = (str, tidy, _letters)
    for spell in spellings:
        if None not in found:
            break
        taken, free = set(found), defaultdict(list)
        for position in reversed(range(len(present))):
            if position not in taken:
                free[spell(present[position])].append(position)
        for i, name in enumerate(wanted):
            if found[i] is None and free[spell(name)]:
                found[i] = free[spell(name)].pop()
    return found


def is_id_name(name: str) -> bool:
    """Whether a name such as "id", "patient_id" or "PassengerId" announces an identifier."""
    return bool(_ID_WORD.search(tidy(re.sub(r"(?<=[a-z])(?=I[Dd]\s*$)", " ", name))))


def names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(tidy(name)))


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", tidy(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).strip()


def is_personal_name(name: str) -> bool:
    """Whether a name such as "surname", "CustomerID" or "card_no" says that each value points to one person."""
    return bool(_PERSONAL.fullmatch(_words(name)))


def may_name_ids(name: str) -> bool:
    """Whether a column such as "store_id", "email" or "student" holds ids if it has many values, and not yes or no."""
    return is_id_name(name) or names_a_person(name) or bool(_MAYBE_PERSONAL.fullmatch(_words(name)))


def names_a_category(name: str) -> bool:
    """Whether a name such as "postcode" or "occupation" says that many people share each value."""
    return bool(_CATEGORY.search(_words(name)))


def names_a_sampling_weight(name: str) -> bool:
    """Whether a name such as "sample_weight", "ipw" or "inclusion_prob" says that rows had unequal chances."""
    return bool(_SAMPLING_WEIGHT.fullmatch(_words(name)))


def names_any_weight(name: str) -> bool:
    """Such a column may as well be of a body or a parcel."""
    return _words(name) in ("weight", "weights", "wt", "wgt", "w")


def listing(names: Iterable[object], limit: int = 20) -> str:
    """Names for a message, cut short where there are many."""
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(show(name) for name in names[:limit]) + more if names else "none"
