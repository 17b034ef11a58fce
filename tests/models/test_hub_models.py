"""Tiny Hugging Face models with random weights, against transformers' own answers."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from deepxplore_py.data import load_data, units
from deepxplore_py.errors import ModelError
from deepxplore_py.models import ModelSpec, load_models
from deepxplore_py.models.backends.processors import is_understood, model_inputs, read_processor

hf = pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore")

SQUARE = {"height": 8, "width": 8}
TOWER = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VIT = TOWER | {"image_size": 8, "patch_size": 4}
PETS = {"id2label": {0: "cat", 1: "dog"}}


def saved(net, folder, processor=None):
    processor = processor or hf.ViTImageProcessorPil(size=SQUARE)
    net.eval().save_pretrained(folder)
    processor.save_pretrained(folder)
    return processor


def processed(processor, data):
    return processor(list(map(Image.fromarray, data.x)), return_tensors="pt")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {}),
        ("ConvNext", {"size": {"shortest_edge": 30}}),
        ("Bit", {}),
        ("EfficientNet", {"resample": 0}),
        ("EfficientNet", {"rescale_offset": True, "do_center_crop": True}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("PoolFormer", {"size": {"height": 40, "width": 50}, "crop_size": SQUARE}),
        ("Siglip2", {"max_num_patches": 30}),
        ("MobileViT", {}),
    ],
)
def test_processors_are_redone_in_torch(kind, settings):
    processor = getattr(hf, f"{kind}ImageProcessorPil")(**settings)
    data = load_data(np.random.default_rng(1).integers(0, 256, (2, 37, 22, 3), dtype=np.uint8))
    preprocess, theirs = read_processor(processor, 37, 22), processed(processor, data)
    ours = model_inputs(processor, preprocess(units(data.batch(slice(None)))))
    assert is_understood(processor)
    assert_close(ours, dict(theirs), atol=1.3 / 255 / min(preprocess.std), rtol=0)


@pytest.mark.parametrize(
    ("problem", "task"),
    [(None, "classify"), ("multi_label_classification", "multilabel"), ("regression", "regress")],
)
def test_a_model_brings_its_task_and_names(problem, task, load, data, tmp_path):
    net = hf.ViTForImageClassification(hf.ViTConfig(problem_type=problem, **VIT, **PETS))
    theirs = processed(saved(net, tmp_path), data)
    model, x = load(f"hf:{tmp_path}"), data.batch(slice(None))
    assert (model.detected.task, model.detected.choices) == (task, ())
    assert model.class_names == ("cat", "dog")
    assert_close(model.predict(x), net(**theirs).logits, atol=0.01, rtol=0)
    assert model.gradient(x, lambda r, z, neurons: neurons.scaled()[:, 0], 0)[1].any()


@pytest.mark.parametrize("kind", ["pooled", "without a pooler", "two towers", "any proportions"])
def test_embedding_models(kind, load, data, tmp_path):
    processor = None
    if kind == "two towers":
        config = hf.CLIPConfig(text_config=TOWER, vision_config=VIT, projection_dim=5)
        net = hf.CLIPModel(config)
    elif kind == "any proportions":
        net = hf.Siglip2VisionModel(hf.Siglip2VisionConfig(**TOWER, patch_size=2, num_patches=16))
        processor = hf.Siglip2ImageProcessorPil(patch_size=2, max_num_patches=16)
    else:
        net = hf.ViTModel(hf.ViTConfig(**VIT), add_pooling_layer=kind == "pooled")
    inputs = processed(saved(net, tmp_path, processor), data)
    result = getattr(net, "get_image_features", net)(**inputs)
    expected = result.get("pooler_output", result.last_hidden_state[:, 0])
    model = load(f"hf:{tmp_path}")
    assert model.detected.task == "embed"
    assert_close(model.predict(data.batch(slice(None))), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("name", "message"),
    [("BertModel", "takes token ids"), ("ViTForMaskedImageModeling", "hf: takes models that")],
)
def test_another_task_is_named(name, message, load, tmp_path):
    getattr(hf, name).config_class(architectures=[name]).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=f"It is a {name}.*{message}"):
        load(f"hf:{tmp_path}")


def test_like_gives_another_form_the_preprocessing_and_names(data, tmp_path):
    config = hf.ConvNextConfig(hidden_sizes=[4], depths=[1], num_stages=1, **PETS)
    net = hf.ConvNextForImageClassification(config)
    saved(net, tmp_path, hf.ConvNextImageProcessorPil(size={"shortest_edge": 8}))
    hub, x = f"hf:{tmp_path}", data.batch(slice(None))
    wider = ModelSpec(torch.nn.Conv2d(3, 7, 8), like=hub)
    original, twin, other = load_models([hub, ModelSpec(net, like=hub), wider], data)
    assert (twin.class_names, other.class_names) == (("cat", "dog"), ())
    assert twin.preprocess == other.preprocess == original.preprocess
    assert_close(twin.predict(x), original.predict(x))
