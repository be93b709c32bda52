import numpy as np
import pytest

from pbgnet.errors import InputError
from pbgnet.tables.labels import clean_labels, label_indices


def test_spellings_merge_whatever_the_order():
    cells = [" >50K.", ">50k", ">50K", "none", "None", "-"]
    assert list(clean_labels(cells)) == [">50K", ">50K", ">50K", "None", "None", "-"]
    assert list(clean_labels(cells[::-1])) == list(clean_labels(cells))[::-1]


def test_whole_numbers_become_integers():
    labels = clean_labels(["+1", " -1", "1.0", "0"])
    assert labels.dtype == np.int64
    assert labels.tolist() == [1, -1, 1, 0]


@pytest.mark.parametrize("missing", ["", "?", None, np.nan])
def test_a_missing_label_names_its_row(missing):
    with pytest.raises(InputError, match="Row 2 has no label"):
        clean_labels(["a", missing, "b"])


def test_a_continuous_target_is_refused_but_half_stars_are_not():
    with pytest.raises(InputError, match="continuous target"):
        clean_labels(np.random.default_rng(0).random(50))
    assert set(clean_labels(["0.5", "0.50", "0.5", "1"])) == {"0.5", "1"}


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["a", "A"], ["A", "a"]),
        (["YES.", " no"], ["no", "yes"]),
        (["1.0", "-1"], [-1, 1]),
        ([2.0, 1.0], ["1", "2"]),
        (["TRUE", 0], [False, True]),
    ],
)
def test_labels_find_their_classes(labels, classes):
    assert label_indices(labels, np.array(classes)).tolist() == [1, 0]


def test_an_unknown_or_ambiguous_label_is_refused():
    with pytest.raises(InputError, match="'c' in row 2 is unknown"):
        label_indices(["a", "c"], ["a", "b"])
    with pytest.raises(InputError, match="ambiguous"):
        label_indices(["a."], ["a", "A"])
