"""Each case of `pbgnet validate`, with its guard and with that overruled."""

import pytest

from pbgnet.experiments import misuse
from pbgnet.experiments.validity import outcome

TRUE = ["999 errors", "minute by minute, with time=", "pasted twice", "GridSearchCV over seeds"]
TRUE += ["one site pasted twice", "natural repeats", "a column of scores, pasted", "months such as 01.2019, with time="]
TRUE += ["spells of 1,000 rows, with time="]


@pytest.mark.parametrize("name", misuse.CASES)
def test_it_is_stopped_or_true_and_would_be_false_without_its_guard(name):
    seed = next(seed for seed in range(8) if outcome(misuse.OVERRULED[name], seed) == {"misuse": True})
    assert outcome(misuse.GUARDED[name], seed) == ({"misuse": False} if name in TRUE else None)
