"""Each case of `pbgnet validate`, with its guard and with that overruled."""

import pytest

from pbgnet.experiments import misuse

TRUE = ["999 errors", "minute by minute, with time=", "pasted twice", "GridSearchCV over seeds"]


@pytest.mark.parametrize("name", misuse.CASES)
def test_it_is_stopped_or_true_and_would_be_false_without_its_guard(name):
    seed = next(seed for seed in range(8) if misuse.outcome(name, seed, overruled=True) == "false")
    assert misuse.outcome(name, seed) == ("true" if name in TRUE else "stopped")
