"""Each family of models, against its own library's pipeline."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file, save_file

from byop_lightning import InputError, PretrainedBackbone, embed
from byop_lightning.embedding.encoders import FeatureEncoder

SQUARE = {"height": 32, "width": 32}
VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
VIT |= {"image_size": 32, "patch_size": 8, "initializer_range": 0.2}
CROPPING = {"size": {"shortest_edge": 40}, "crop_size": SQUARE}


def pooled(output):
    return output.pooler_output.flatten(1)


def first_token(output):
    return output.last_hidden_state[:, 0]


def plain():
    return hf.ViTImageProcessor(size=SQUARE)


TRANSFORMERS = {
    "DINOv2": lambda: (
        hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        hf.BitImageProcessor(**CROPPING),
        pooled,
    ),
    "ViT": lambda: (
        hf.ViTModel(hf.ViTConfig(**VIT), add_pooling_layer=False),
        plain(),
        first_token,
    ),
    "MAE": lambda: (hf.ViTMAEModel(hf.ViTMAEConfig(**VIT)), plain(), first_token),
    "MSN": lambda: (hf.ViTMSNModel(hf.ViTMSNConfig(**VIT)), plain(), first_token),
    "I-JEPA": lambda: (hf.IJepaModel(hf.IJepaConfig(**VIT)), plain(), lambda x: x[0].mean(1)),
    "SegFormer": lambda: (
        hf.SegformerModel(hf.SegformerConfig(hidden_sizes=[8, 8, 10, 16], depths=[1] * 4)),
        hf.SegformerImageProcessor(size=SQUARE),
        lambda x: x[0].mean((2, 3)),
    ),
    "MobileViT": lambda: (
        hf.MobileViTModel(
            hf.MobileViTConfig(
                hidden_sizes=[8] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.4
            )
        ),
        hf.MobileViTImageProcessor(**CROPPING),
        pooled,
    ),
    "ResNet": lambda: (
        hf.ResNetModel(hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 16], depths=[1, 1])),
        hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8),
        pooled,
    ),
    "CLIP": lambda: (
        hf.CLIPModel(hf.CLIPConfig(vision_config=VIT, text_config=VIT)),
        hf.CLIPImageProcessor(**CROPPING),
        pooled,
    ),
    "SigLIP": lambda: (
        hf.SiglipVisionModel(hf.SiglipVisionConfig(**VIT)),
        hf.SiglipImageProcessor(size=SQUARE),
        pooled,
    ),
    "unscaled": lambda: (
        hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        hf.ViTImageProcessor(size=SQUARE, do_rescale=False, image_mean=[99] * 3, image_std=[9] * 3),
        pooled,
    ),
}


def pictures(width, height):
    blots = np.random.default_rng(0).integers(0, 256, (5, 5, 5, 3), np.uint8)
    return [Image.fromarray(each).resize((width, height)) for each in blots]


def assert_like(theirs, images, **settings):
    """Ours must differ from theirs by far less than one image's features do from another's."""
    with torch.no_grad():
        wanted = theirs(images).numpy()
    found = embed(images, model="model", precision="float32", **settings)
    assert np.linalg.norm(found - wanted) < 0.05 * np.linalg.norm(wanted - wanted.mean(axis=0))


def assert_rebuilds():
    first = PretrainedBackbone("model").eval()
    images = torch.rand(2, 3, 32, 32)
    again = PretrainedBackbone("gone", architecture=first.architecture).eval()
    again.load_state_dict(first.state_dict())
    torch.testing.assert_close(again(images), first(images))
    assert again.framing == first.framing


def assert_has_inner_outputs():
    """One pass gives them all, and a pass that stops early gives the same."""
    images = [np.asarray(each) for each in pictures(32, 32)]
    plain = FeatureEncoder(PretrainedBackbone("model"), "cache", precision="float32")
    candidates, _ = plain.candidates(images)
    np.testing.assert_array_equal(candidates["pooled"], plain(images).inputs)
    name = next(name for name in candidates if name.startswith("center"))
    alone = embed(images, model="model", features=name, precision="float32", cache_dir="other")
    np.testing.assert_array_equal(alone, candidates[name])
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, atol=0.01)


@pytest.mark.parametrize("family", TRANSFORMERS)
def test_transformers(family):
    torch.manual_seed(0)
    model, processor, feature_of = TRANSFORMERS[family]()
    model.save_pretrained("model")
    processor.save_pretrained("model")
    model = getattr(model, "vision_model", model).eval()
    model.config.mask_ratio = 0.0

    def theirs(**settings):
        return lambda images: feature_of(
            model(**processor(images, return_tensors="pt", **settings))
        )

    assert_like(theirs(), pictures(90, 60), crop=True)
    assert_like(theirs(do_resize=False), pictures(32, 32))
    assert_rebuilds()
    assert_has_inner_outputs()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("test_resnet", {}),
        ("test_vit", {"img_size": 32, "num_classes": 5}),
        ("test_convnext", {"in_chans": 1}),
    ],
)
def test_timm(name, settings):
    torch.manual_seed(0)
    channels = settings.get("in_chans", 3)
    own = {"input_size": (channels, 32, 32), "crop_pct": 0.8, "interpolation": "bilinear"}
    own |= {"mean": (0.1, 0.5, 0.9)[:channels], "std": (0.5, 0.3, 0.1)[:channels]}
    model = timm.create_model(name, pretrained_cfg_overlay=own, **settings).eval()
    timm.models.save_for_hf(model, "model", model_args=settings, safe_serialization=True)
    model.reset_classifier(0)
    transform = timm.data.create_transform(**own)

    def theirs(images):
        return model(
            torch.stack([transform(x.convert("L") if channels == 1 else x) for x in images])
        )

    assert_like(theirs, pictures(90, 60), crop=True)
    assert_rebuilds()
    assert_has_inner_outputs()


@pytest.mark.parametrize(
    ("tower", "resize_mode"),
    [
        ({"layers": 1, "width": 16, "head_width": 8, "patch_size": 8}, "shortest"),
        ({"timm_model_name": "test_convnext", "timm_pool": ""}, "squash"),
    ],
)
def test_open_clip(tower, resize_mode):
    import open_clip

    torch.manual_seed(0)
    text = {"vocab_size": 9, "width": 8, "heads": 1, "layers": 1}
    layout = {"embed_dim": 12, "vision_cfg": tower | {"image_size": 32}, "text_cfg": text}
    steps = {"mean": [0.1, 0.5, 0.9], "std": [0.5, 0.3, 0.1], "resize_mode": resize_mode}
    Path("model").mkdir()
    config = {"model_cfg": layout | {"quick_gelu": True}, "preprocess_cfg": steps}
    Path("model/open_clip_config.json").write_text(json.dumps(config))
    save_file(open_clip.CLIP(**layout).state_dict(), "model/open_clip_model.safetensors")
    model, transform = open_clip.create_model_from_pretrained("local-dir:model")

    def theirs(images):
        return model.eval().encode_image(torch.stack(list(map(transform, images))))

    assert_like(theirs, pictures(90, 60), crop=True)
    assert_like(theirs, pictures(32, 32))
    assert_rebuilds()
    assert_has_inner_outputs()


def test_pickled_weights_get_one_message_and_no_request_to_convert_them(monkeypatch):
    from huggingface_hub.errors import EntryNotFoundError

    timm.models.save_for_hf(timm.create_model("test_resnet"), "model", safe_serialization=False)

    def download(source, name):
        if not Path("model", name).exists():
            raise EntryNotFoundError(name)
        return f"model/{name}"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr(hf.AutoModel, "from_pretrained", None)
    for name in ("model", "someone/model"):
        with pytest.raises(InputError, match="no safetensors weights"):
            PretrainedBackbone(name)


def test_a_model_that_takes_no_images_gets_one_message():
    hf.BertModel(hf.BertConfig(**VIT, vocab_size=9)).save_pretrained("model")
    plain().save_pretrained("model")
    with pytest.raises(InputError, match=r"gives no features .* model\.name"):
        PretrainedBackbone("model")


def test_weights_under_the_names_of_an_older_transformers_still_load(tiny_model):
    folder = Path(tiny_model[0].partition("=")[2])
    first = PretrainedBackbone(str(folder), 16)
    # A saved model keeps the names that it was first published with.
    old = {f"model.{key}": x for key, x in load_file(folder / "model.safetensors").items()}
    assert old.keys() - first.state_dict().keys()
    again = PretrainedBackbone("gone", 16, architecture=first.architecture)
    again.load_stored(old | {"mean": first.mean, "std": first.std})
    assert again.fingerprint() == first.fingerprint()
