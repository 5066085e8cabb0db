"""Features from inside a model, and the pass that merges patches."""

import numpy as np
import pytest
import torch
import transformers as hf
from framed import KINDS, framed
from torch.nn import functional as F

from byop_lightning import InputError, PretrainedBackbone, embed
from byop_lightning.embedding import extractor as extracting
from byop_lightning.embedding.encoders import FeatureEncoder
from byop_lightning.embedding.extraction import MERGINGS, Extraction
from byop_lightning.embedding.extractor import Extractor
from byop_lightning.embedding.taps import find_taps

RANDOM = np.random.default_rng(0)
IMAGES = np.stack([framed(kind, RANDOM) for kind in [*KINDS] * 3])
BATCH = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255


@pytest.fixture
def encoder(deep_model):
    return FeatureEncoder(PretrainedBackbone(str(deep_model)), "cache", "cpu", "float32")


@pytest.fixture
def blocks_run(monkeypatch):
    """Counts the images that go through any block's MLP."""
    counts = []
    kind = hf.models.dinov2.modeling_dinov2.Dinov2MLP
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda x, y: counts.append(len(y)) or forward(x, y))
    return counts


def test_a_transformers_outputs_are_its_normed_hidden_states(encoder):
    backbone = encoder.backbone.eval()
    with torch.no_grad():
        states = backbone.model(backbone.pixels_of(BATCH), output_hidden_states=True).hidden_states
        tokens = backbone.model.layernorm(states[4])
    patches = tokens[:, 1:].unflatten(1, (8, 8))
    expected = {
        "token_4": tokens[:, 0],
        "patches_4": patches.mean((1, 2)),
        "center_4": patches[:, 2:6, 2:6].mean((1, 2)),
    }
    found, _ = encoder.candidates(IMAGES)
    assert {name[-1] for name in found if name != "pooled"} == {"3", "4", "5"}
    for name, features in expected.items():
        np.testing.assert_allclose(found[name], F.normalize(features), atol=1e-3)


def test_a_convolutional_networks_outputs_are_means_of_its_maps():
    torch.manual_seed(0)
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 12, 16, 20], depths=[1] * 4)
    hf.ResNetModel(config).save_pretrained("model")
    hf.ViTImageProcessor(size={"height": 64, "width": 64}).save_pretrained("model")
    backbone = PretrainedBackbone("model").eval()
    taps = find_taps(backbone)
    assert [tap.outputs for tap in taps] == [[f"patches_{x}", f"center_{x}"] for x in (2, 3, 4)]
    with torch.no_grad():
        maps = backbone.model(backbone.pixels_of(BATCH), output_hidden_states=True).hidden_states[2]
    expected = [F.normalize(x.mean((2, 3))) for x in (maps, maps[:, :, 2:6, 2:6])]
    found = Extractor(backbone, taps[:1], stops_early=True)(BATCH)
    torch.testing.assert_close(found, torch.cat(expected, dim=1))
    with pytest.raises(InputError, match="Only DINOv2 can merge"):
        embed(IMAGES, model="model", merging="light")


@pytest.mark.parametrize("how", MERGINGS)
def test_a_pass_stops_at_the_last_block_needed_and_a_longer_one_serves_it(encoder, blocks_run, how):
    shallow, deep = (
        encoder.extracting(Extraction(features=name, merging=how))
        for name in ("center_3", "token_5")
    )
    blocks_run.clear()
    first = shallow(IMAGES[:8]).inputs
    assert sum(blocks_run) == 3 * 8
    deep(IMAGES[:8])
    assert sum(blocks_run) == (3 + 5) * 8
    assert torch.equal(shallow(IMAGES[:8]).inputs, first)
    assert sum(blocks_run) == (3 + 5) * 8


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_each_pass_has_its_own_cache_and_ignores_an_images_company(deep_model, precision):
    options = {"model": deep_model, "precision": precision, "accelerator": "cpu"}
    passes = [embed(IMAGES, merging=how, cache_dir="cache", **options) for how in MERGINGS]
    assert len({each.tobytes() for each in passes}) == len(MERGINGS)
    for how, together in zip(MERGINGS, passes, strict=True):
        apart = embed(IMAGES[:4:-3], merging=how, cache_dir="other", **options)
        np.testing.assert_array_equal(apart, together[:4:-3])


def test_merging_nothing_is_the_models_own_pass(encoder, monkeypatch):
    monkeypatch.setitem(extracting.SCHEDULES, "light", {1 / 3: 1, 1 / 2: 1})
    with torch.no_grad():
        for name, parameter in encoder.backbone.named_parameters():
            if "lambda" in name:
                parameter.uniform_(0.5, 2)
    noise = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    full = Extractor(encoder.backbone, encoder.taps)(noise)
    merged = Extractor(encoder.backbone, encoder.taps, merging="light")(noise)
    torch.testing.assert_close(merged, full, atol=1e-4, rtol=0)


def test_merging_equal_patches_loses_nothing_if_their_size_counts_in_full(encoder, monkeypatch):
    monkeypatch.setattr(extracting, "SIZE_POWER", 1)
    with torch.no_grad():
        encoder.backbone.model.embeddings.position_embeddings.zero_()
    images = torch.zeros(2, 3, 32, 32)
    images[0, 0, 8:20, 8:24] = 1
    images[1, 2, :4] = 0.5
    full = Extractor(encoder.backbone, encoder.taps)(images)
    merged = Extractor(encoder.backbone, encoder.taps, merging="strong")(images)
    torch.testing.assert_close(merged, full, atol=1e-4, rtol=0)


def test_an_odd_token_is_kept_before_the_twin_of_a_better_one():
    tokens = torch.tensor([[[1.0, 0], [1, 0.1], [0, 1]]])
    regions = torch.tensor([[[1.0, 1], [1, 0], [1, 0]]])
    attention = torch.tensor([[0.5, 0.4, 0.1]])
    kept, regions = extracting.merge_tokens(tokens, regions, attention, count=2)
    assert regions.tolist() == [[[2, 1], [1, 0]]]
    assert kept[0, 1].tolist() == [0, 1]
    assert 0.04 < kept[0, 0, 1] < 0.05


def test_an_output_that_the_model_lacks_gets_the_list(deep_model):
    with pytest.raises(InputError, match=r"no output center_8\. Choose from token_3, .*, pooled"):
        embed(IMAGES, model=deep_model, features="center_8")
    with pytest.raises(InputError, match="use discover"):
        embed(IMAGES, model=deep_model, features="auto")


@pytest.mark.filterwarnings("ignore")
def test_a_pass_exports_to_onnx(encoder):
    import onnx
    import onnxruntime

    network = Extractor(encoder.backbone, encoder.taps[:2], stops_early=True, merging="strong")
    shapes = {"images": {0: torch.export.Dim("N")}}
    torch.onnx.export(network, (BATCH[:3],), "model.onnx", dynamic_shapes=shapes, verbose=False)
    (found,) = onnxruntime.InferenceSession("model.onnx").run(None, {"images": BATCH.numpy()})
    np.testing.assert_allclose(found, network(BATCH), atol=1e-3)
    steps = [node.op_type for node in onnx.load("model.onnx").graph.node]
    assert steps.count("Gelu") + steps.count("Erf") == 4
