"""Whatever the caller has set in torch, and whichever release of transformers reads a backbone."""

import hashlib
import json

import numpy as np
import pytest
import torch
import transformers
from samples import QUICK, blobs, images

import pbgnet
from pbgnet import GaussianNetClassifier, PBGNetClassifier
from pbgnet.predictors import sentences
from pbgnet.predictors.pins import pretrained_digest
from pbgnet.predictors.pretrained import exact_float32
from pbgnet.predictors.readers import PretrainedBackbone
from pbgnet.storage.old.backbones import has_weights_in_order

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize(
    "setting", [lambda: torch.autocast("cpu"), lambda: torch.device("meta")], ids=["autocast", "device"]
)
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (PBGNetClassifier(), blobs()),
        (GaussianNetClassifier(prior="random"), blobs()),
        (PBGNetClassifier(backbone="cnn"), images()),
    ],
)
def test_a_fit_ignores_autocast_and_the_default_device(setting, model, rows, tmp_path):
    expected = model.set_params(**QUICK).fit(*rows).predict_proba(rows[0])
    with setting():
        pbgnet.save(model.fit(*rows), tmp_path / "m.pbg")
        np.testing.assert_array_equal(pbgnet.load(tmp_path / "m.pbg").predict_proba(rows[0]), expected)


def test_tf32_is_switched_off_after_the_newer_switch_was_used():
    def precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

    before = precisions()
    with torch.backends.flags(fp32_precision="tf32"):
        with exact_float32():
            assert precisions() == ("ieee", "ieee")
        assert precisions() == ("tf32", "tf32")
    assert precisions() == before


def test_a_vits_digest_from_transformers_4_is_still_known():
    with torch.random.fork_rng():
        sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 2}
        vit = transformers.ViTModel(transformers.ViTConfig(**sizes), add_pooling_layer=False)
        for values in vit.parameters():
            torch.nn.init.normal_(values)
    names = list(vit.state_dict())
    for start in (4, 20):  # a layer has eight tensors of attention, and then had the MLP's four before the norms' four
        names[start + 8 : start + 16] = sorted(names[start + 8 : start + 16], key=lambda name: "layernorm" in name)
    old = hashlib.sha256(b"".join(vit.state_dict()[name].numpy().tobytes() for name in names)).hexdigest()
    record = PretrainedBackbone("pretrained", old, "vit")
    assert has_weights_in_order(vit, record)
    shuffled = torch.nn.ParameterList(list(vit.parameters())[::-1])
    assert pretrained_digest(shuffled) == pretrained_digest(vit)
    vit.layernorm.bias.data += 1
    assert not has_weights_in_order(vit, record)


def test_the_pooling_is_read_and_never_guessed(tmp_path, monkeypatch):
    assert sentences._pooling(transformers, str(tmp_path), None) == "mean"
    (tmp_path / "1_Pooling").mkdir()

    def read(**settings):
        (tmp_path / "1_Pooling/config.json").write_text(json.dumps(settings))
        return sentences._pooling(transformers, str(tmp_path), None)

    assert read(pooling_mode="cls") == read(pooling_mode_cls_token=True, pooling_mode_mean_tokens=False) == "cls"
    with pytest.raises(ValueError, match="lasttoken"):
        read(pooling_mode="lasttoken")

    def unreachable(*arguments, **named):
        raise OSError("We couldn't connect")

    monkeypatch.setattr(transformers.utils, "cached_file", unreachable)
    with pytest.raises(OSError, match="connect"):
        read()
