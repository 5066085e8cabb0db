"""The CUDA path of training, embedding and clustering, on a stand-in for two GPUs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from blobs import blobs
from helpers import (
    EXPERIMENTS,
    LAPTOP,
    SHORT,
    folder_overrides,
    plan_of,
    read_metrics,
    run_command,
    short,
    train,
)
from pretend_gpu import pretend_gpus

from byop_lightning import ClassDiscovery, InputError, discover, embed, predict_images
from byop_lightning.embedding import passes
from byop_lightning.embedding.cache import FeatureCache
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.training.data.augmentation import on_device
from experiments import gpu_check

BRIEF = ["pretrain_epochs=1", "epochs=1"]


@pytest.fixture
def gpus():
    with pretend_gpus() as machine:
        yield machine


def test_the_stand_in_enforces_cudas_rules(gpus):
    there = torch.ones(2).cuda()
    assert str((there * 2).device) == "cuda:0"
    for other in (torch.ones(2), torch.ones(2, device="cuda:1")):
        with pytest.raises(RuntimeError, match="one device"):
            there + other
    with pytest.raises(TypeError, match="numpy"):
        there.numpy()


def test_only_copies_to_cuda_do_not_block(gpus):
    values = on_device(np.zeros(3), torch.ones(1, device="cuda"))
    assert (values.is_cuda, values.dtype, gpus.uploads) == (True, torch.float32, [((3,), True)])


@pytest.mark.parametrize(
    ("experiment", "recipe"), [*((each, []) for each in EXPERIMENTS), ("uno_byop", LAPTOP)]
)
def test_a_gpu_trains_as_the_cpu_does(experiment, recipe):
    settings = [*short(experiment), *BRIEF, *recipe]
    expected = train(plan_of(*settings)).outcome
    with pretend_gpus() as machine:
        found = train(plan_of(*settings, "accelerator=cuda")).outcome
    assert machine.used == {0}
    np.testing.assert_allclose(found.confidences, expected.confidences, atol=1e-3)


@pytest.mark.parametrize(("batches", "mode"), [(1, "reduce-overhead"), (2, None)])
def test_accumulated_gradients_are_compiled_without_cuda_graphs(gpus, monkeypatch, batches, mode):
    modes = []

    def note_mode(function, **options):
        modes.append(options.get("mode"))
        return function

    monkeypatch.setattr(torch, "compile", note_mode)
    accumulation = f"+trainer.accumulate_grad_batches={batches}"
    train(plan_of(*SHORT, *BRIEF, "accelerator=cuda", "compile=true", accumulation))
    assert set(modes) == {mode, None}


@pytest.mark.parametrize(
    "settings", [[], ["experiment=uno_byop"], ["recipe=quick", "backbone=pretrained"]]
)
def test_a_run_embeds_trains_and_predicts_on_the_gpu_that_is_current(
    settings, gpus, photos, tiny_model
):
    torch.cuda.set_device(1)
    arguments = [*folder_overrides(photos), *tiny_model, *BRIEF, *settings, "cache_dir=cache"]
    assert run_command(*arguments, "hydra.run.dir=run") == 0
    assert len(predict_images("run", photos / "unlabeled")) == 58
    assert gpus.used == {1}
    assert json.loads(Path("run/environment.json").read_text())["hardware"] == "A stand-in"


def test_a_gpu_finds_the_same_classes():
    features = blobs([90, 40, 20])[0]
    with pretend_gpus() as machine:
        found = ClassDiscovery(accelerator="cuda").fit_predict(features)
    assert machine.used == {0}
    assert np.array_equal(found, ClassDiscovery().fit_predict(features))


@pytest.mark.parametrize("recipe", ["quick", "frozen"])
def test_images_that_do_not_fit_are_streamed(recipe, gpus, tiny_model):
    settings = [*SHORT, *BRIEF, *tiny_model, f"recipe={recipe}", "accelerator=cuda"]
    resident = plan_of(*settings, "cache_dir=a")
    expected = train(resident).outcome
    gpus.free_bytes = 1000
    streamed = plan_of(*settings, "cache_dir=b")
    assert np.array_equal(train(streamed).outcome.confidences, expected.confidences)
    assert (resident.data.inputs.is_cuda, streamed.data.inputs.is_cuda) == (True, False)


def test_no_kernel_is_fetched_for_a_pretrained_model(tiny_model):
    assert not PretrainedBackbone(tiny_model[0].partition("=")[2], 16).model.use_kernels


@pytest.fixture
def embed_noise(tiny_model):
    images = np.random.default_rng(0).integers(0, 255, (300, 16, 16, 3), np.uint8)
    model = tiny_model[0].partition("=")[2]
    return lambda **options: embed(images, model=model, side=16, **options)


def test_a_gpu_embeds_one_stream_of_large_batches(embed_noise, monkeypatch):
    expected = embed_noise(cache_dir="cpu", precision="float32")
    commits = []
    add = FeatureCache.add
    monkeypatch.setattr(FeatureCache, "add", lambda x, new: commits.append(len(new)) or add(x, new))
    monkeypatch.setattr(passes, "worker_threads", lambda: 16)
    with pretend_gpus() as machine:
        found = embed_noise(cache_dir="gpu")
    assert commits == [256, 44]
    assert [shape[0] for shape, _ in machine.uploads if shape[1:] == (16, 16, 3)] == [256, 256]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_full_gpu_halves_the_batch(embed_noise, gpus, monkeypatch):
    expected = embed_noise(cache_dir="roomy")
    forward = PretrainedBackbone.forward
    tried = []
    room = 70

    def within_memory(model, images):
        if images.is_cuda:
            tried.append(len(images))
            if len(images) > room:
                raise torch.OutOfMemoryError
        return forward(model, images)

    monkeypatch.setattr(PretrainedBackbone, "forward", within_memory)
    np.testing.assert_allclose(embed_noise(cache_dir="tight"), expected, atol=1e-4)
    assert tried == [256, 128, *[64] * 5]
    room = 0
    with pytest.raises(InputError, match="no room"):
        embed_noise(cache_dir="full")


@pytest.fixture
def old_driver(monkeypatch):
    """The GPU is counted, as it is once Lightning is imported, but CUDA does not start."""

    def start(*args):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for module in (torch.cuda, torch.cuda.random):
        monkeypatch.setattr(module, "_lazy_init", start)
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: 1)


def test_under_an_old_driver_the_cpu_works_and_auto_says_what_is_wrong(old_driver, capsys):
    assert run_command(*SHORT, *BRIEF, "hydra.run.dir=run") == 0
    assert read_metrics("run")
    settings = ["recipe=quick", "num_novel=2", "data.side=8", "accelerator=cpu", *BRIEF]
    discover(np.random.default_rng(0).random((9, 8, 8)), overrides=settings)
    assert run_command(*SHORT, "accelerator=auto") == 2
    assert "driver on your system is too old" in capsys.readouterr().err


def test_the_gpu_check_compares_and_can_fail(gpus, tiny_model, monkeypatch, capsys):
    arguments = ["--model", tiny_model[0].partition("=")[2], "--small"]
    assert gpu_check.main(arguments) == 0
    assert "Neighbour search" in capsys.readouterr().out
    monkeypatch.setattr(
        gpu_check, "CHECKS", {"Wrong": lambda device, _: np.array([device == "cpu"])}
    )
    assert gpu_check.main(arguments) == 1
