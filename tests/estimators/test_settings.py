from fractions import Fraction

import numpy as np
import pytest
from samples import QUICK, blobs

from pbgnet import GaussianNetClassifier, PBGNetClassifier
from pbgnet.errors import InputError


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"epochs": 0}, "epochs is 0, but must be above zero."),
        ({"epochs": "10"}, "epochs is '10', but must be above zero."),
        ({"learning_rate": float("nan")}, "learning_rate is nan, but must be above zero."),
        ({"passes": 2.5}, "passes is 2.5, but must be a whole number from 1 to 100,000."),
        ({"prior_fraction": 1}, "prior_fraction is 1, but must be between 0 and 1."),
        ({"weight_decay": -1}, "weight_decay is -1, but must be zero or more."),
        (
            {"objective": "hinge"},
            "objective is 'hinge', but must be 'bound', 'linear' or a function of the risk, the KL and n.",
        ),
        ({"activation": "gelu"}, "activation is 'gelu', but must be one of 'relu', 'tanh', 'sigmoid' or 'sign'."),
        ({"learn_variance": None}, "learn_variance is None, but must be True or False."),
        (
            {"conv_channels": "8"},
            "conv_channels is '8', but must be a tuple of at most 16 widths, each from 1 to 20,000.",
        ),
        ({"column_types": ["a"]}, "column_types is ['a'], but must be a dict."),
        (
            {"backbone": 3},
            "backbone is 3, but must be 'cnn', 'hog', a torch module or a pretrained model's name.",
        ),
        (
            {"preprocessor": "pca"},
            "preprocessor is 'pca', but must be 'auto', 'standard', None or a scikit-learn transformer.",
        ),
        ({"sampling_delta": 0.5}, "sampling_delta is 0.5, but must be below delta, of which it is a part."),
        ({"candidates": [{"epochs": -1}]}, "epochs is -1, but must be above zero."),
    ],
)
def test_an_error_names_the_value_and_the_remedy(parameters, message):
    with pytest.raises(InputError) as caught:
        GaussianNetClassifier(**parameters).fit(*blobs())
    assert str(caught.value) == message


@pytest.mark.filterwarnings("ignore::pbgnet.errors.WeakCertificateWarning")
def test_any_type_of_number_and_of_sequence_will_do():
    plain = PBGNetClassifier((3,), prior_fraction=0.5, learn_variance=False, batch_size=50, **QUICK)
    numbers = {
        "epochs": np.float32(15),
        "batch_size": np.int8(50),
        "prior_fraction": Fraction(1, 2),
        "learn_variance": 0,
    }
    for widths in (3, [np.int64(3)], np.array([3]), range(3, 4)):
        other = PBGNetClassifier(widths, **QUICK | numbers)
        assert other.fit(*blobs()).certificate_ == plain.fit(*blobs()).certificate_


@pytest.mark.parametrize(
    "parameters",
    [
        {"draws": 10},
        {"weight_decay": 0.1},
        {"passes": 5},
        {"sampling_delta": 0.01},
        {"method": "sample", "hidden_layer_sizes": ()},
        {"prior_epochs": 5, "prior": "random"},
        {"prior_learning_rate": 0.1, "prior": "random"},
        {"pretraining": "linear", "prior": "random"},
    ],
)
def test_a_parameter_without_an_effect_is_refused(parameters):
    with pytest.raises(InputError, match=f"{next(iter(parameters))}=.* would have no effect"):
        PBGNetClassifier(**parameters).fit(*blobs())
