"""A backbone from outside the file is pinned by what it computes."""

import json

import numpy as np
import pytest
import torch
from samples import QUICK, blobs
from torch import nn

from pbgnet import PBGNetClassifier, load, save
from pbgnet.errors import VoidCertificateError
from pbgnet.estimators.persistence import load_backbone
from pbgnet.storage import read_model_file

IMAGES = np.random.default_rng(0).integers(256, size=(30, 3, 20, 24), dtype=np.uint8)
LABELS = np.arange(30) % 2
SMALL = {"image_size": 16, "patch_size": 4}
VIT = SMALL | {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
SWIN = SMALL | {"embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 2}
SQUARE = {"image_processor_type": "ViTImageProcessor", "size": {"height": 16, "width": 16}}
CROPPED = {"size": {"shortest_edge": 20}, "do_center_crop": True, "crop_size": {"height": 16, "width": 16}}


@pytest.fixture
def folder(tmp_path):
    def make(kind, sizes, settings):
        transformers = pytest.importorskip("transformers")
        with torch.random.fork_rng():
            torch.manual_seed(0)
            model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes)).eval()
        model.save_pretrained(tmp_path / "tiny")
        (tmp_path / "tiny" / "preprocessor_config.json").write_text(json.dumps(settings))
        return str(tmp_path / "tiny"), model

    return make


def fit(backbone, X=IMAGES, y=LABELS):
    return PBGNetClassifier((), backbone=backbone, pretrained_on="other data", **QUICK).fit(X, y)


def test_another_module_with_the_same_weights_is_refused(tmp_path):
    linear = nn.Linear(5, 4)
    save(fit(nn.Sequential(linear, nn.ReLU()), *blobs()), tmp_path / "m.pbg")
    load(tmp_path / "m.pbg", backbone=nn.Sequential(linear, nn.ReLU(inplace=True)))
    with pytest.raises(VoidCertificateError, match="computes other features"):
        load(tmp_path / "m.pbg", backbone=nn.Sequential(linear, nn.Tanh()))


@pytest.mark.parametrize("change", [{"do_normalize": False}, {"image_mean": [0.5, 0.4, 0.5]}])
def test_other_preprocessing_is_refused(folder, tmp_path, change):
    save(fit(folder("ViT", VIT, SQUARE)[0]), tmp_path / "m.pbg")
    load(tmp_path / "m.pbg")
    folder("ViT", VIT, SQUARE | change)
    with pytest.raises(VoidCertificateError, match="preprocessor_config"):
        load(tmp_path / "m.pbg")


@pytest.mark.parametrize(("kind", "sizes"), [("ViT", VIT), ("Swin", SWIN)])
def test_it_crops_flips_and_pools_as_the_model_asks(folder, kind, sizes):
    flipped = {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True}
    name, model = folder(kind, sizes, CROPPED | flipped)
    hidden = model(torch.from_numpy(IMAGES[:, ::-1, 2:18, 4:20] / 255).float()).last_hidden_state.detach()
    expected = hidden[:, 0] if kind == "ViT" else hidden.mean(1)
    np.testing.assert_allclose(fit(name).model_.backbone.features(IMAGES), expected, atol=1e-4)


def test_a_file_from_before_keeps_its_features(folder, tmp_path):
    name, model = folder("Swin", SWIN, CROPPED | {"image_processor_type": "BitImageProcessor", "do_normalize": False})
    save(fit(name), tmp_path / "m.pbg")
    file = read_model_file(tmp_path / "m.pbg")
    file.header["pretrained"] |= {"preprocessing": "square", "probe": None}  # as format 1's are migrated
    square = nn.functional.interpolate(torch.from_numpy(IMAGES / 255).float(), 16, mode="bilinear", antialias=True)
    expected = model(2 * square - 1).last_hidden_state[:, 0].detach()
    np.testing.assert_allclose(load_backbone(file).features(IMAGES, "cpu"), expected, atol=1e-4)


def test_a_backbone_that_is_random_in_eval_mode_is_refused(folder):
    name, state = folder("ViTMAE", VIT | {"initializer_range": 0.5}, SQUARE)[0], torch.get_rng_state()
    with pytest.raises(VoidCertificateError, match="random even in eval mode"):
        fit(name)
    assert torch.equal(torch.get_rng_state(), state)
