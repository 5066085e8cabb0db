"""Pretrained backbones, and hardware that these tests can only imitate."""

import copy

import pytest
import timm
import torch
import transformers
from helpers import folder_overrides, read_rows, run_command

from byop_lightning import UNO, DiscoveryModule, InputError, Optimization, Project, predict
from byop_lightning.embedding.pretrained import PretrainedBackbone
from byop_lightning.project.project import workspace_of
from byop_lightning.training import pretraining as module_file
from byop_lightning.utils import hardware

LAYERS = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 16}
HF_CONFIGS = {
    "dinov2": lambda: transformers.Dinov2Config(**LAYERS, image_size=32),
    "resnet": lambda: transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4, 8, 8], depths=[1, 1, 2], layer_type="basic"
    ),
}


def backbone_of(name):
    if name in HF_CONFIGS:
        transformers.AutoModel.from_config(HF_CONFIGS[name]()).save_pretrained("model")
        transformers.BitImageProcessor().save_pretrained("model")
        return PretrainedBackbone("model", 32)
    layout = timm.get_pretrained_cfg(name).to_dict()
    config = transformers.TimmWrapperConfig(architecture=name, pretrained_cfg=layout)
    transformers.TimmWrapperModel(config).save_pretrained("model")
    return PretrainedBackbone("model", layout["input_size"][-1])


def test_converting_batch_norm_for_gpus_keeps_the_function(monkeypatch):
    backbone = backbone_of("test_efficientnet")
    module = DiscoveryModule(UNO(backbone, 2, 3, hidden_dim=4)).eval()
    images = torch.rand(2, 3, 32, 32)
    before = copy.deepcopy(module)
    monkeypatch.setattr(module_file, "world_size", lambda: 2)
    module.share_batch_norm(torch.device("cuda"))
    norms = [each for each in module.modules() if hasattr(each, "running_mean")]
    assert {isinstance(each, torch.nn.SyncBatchNorm) for each in norms} == {True}
    assert module.state_dict().keys() == before.state_dict().keys()
    assert torch.equal(backbone(images), before.objective.backbone(images))


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("dinov2", ("encoder.layer.2.", "layernorm.")),
        ("resnet", ("encoder.stages.2.",)),
        ("test_resnet", ("timm_model.layer4.",)),
        ("test_vit", ("timm_model.blocks.5.", "timm_model.norm.")),
        ("test_efficientnet", ("timm_model.blocks.4.", "timm_model.conv_head", "timm_model.bn2")),
    ],
)
def test_only_the_last_stage_of_a_pretrained_backbone_trains(name, trained):
    backbone = backbone_of(name)
    DiscoveryModule(UNO(backbone, 2, 3, hidden_dim=4), Optimization(last_stage_only=True))
    learns = {key: each.requires_grad for key, each in backbone.model.named_parameters()}
    assert learns == {key: key.startswith(trained) for key in learns}
    assert any(learns.values())


def test_a_stored_optimiser_that_trained_every_layer_still_loads():
    backbone = backbone_of("dinov2")
    old = DiscoveryModule(UNO(backbone, 2, 3, hidden_dim=4))
    new = DiscoveryModule(copy.deepcopy(old.objective), Optimization(last_stage_only=True))
    for parameter in old.parameters():
        parameter.grad = torch.randn_like(parameter)
    saved = old.optimization.make_optimizer(old.objective)
    saved.step()
    new.on_load_checkpoint({"optimizer_states": [state := saved.state_dict()]})
    loaded = new.optimization.make_optimizer(new.objective)
    loaded.load_state_dict(state)
    last = [list(each.objective.backbone.parameters())[-1] for each in (old, new)]
    assert torch.equal(
        *(o.state[p]["momentum_buffer"] for o, p in zip((saved, loaded), last, strict=True))
    )


@pytest.fixture
def gpu(monkeypatch):
    def imitate(capability, built):
        for name, value in {
            "is_available": True,
            "current_device": 3,
            "get_device_name": "Tesla",
            "get_device_capability": capability,
            "get_arch_list": built.split(),
        }.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)

    return imitate


@pytest.mark.parametrize(
    ("capability", "built", "wheel"),
    [((7, 0), "sm_75 sm_90 sm_120 compute_120", "cu126"), ((12, 0), "sm_70 sm_90a", "cu130")],
)
def test_a_gpu_without_kernels_names_the_wheel(capability, built, wheel, gpu):
    gpu(capability, built)
    with pytest.raises(InputError, match=f"no kernels for the Tesla.*whl/{wheel}"):
        hardware.choose_device()
    assert hardware.choose_device("cpu").type == "cpu"


@pytest.mark.parametrize("built", ["sm_80 sm_90", "sm_70 compute_75", "gfx90a"])
def test_a_usable_gpu_is_named_with_its_index(built, gpu):
    gpu((8, 9), built)
    assert hardware.choose_embedding_device() == torch.device("cuda", 3)


def test_an_apple_gpu_embeds_in_float32_and_the_cpu_trains(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for accelerator, embeds in [("auto", "mps"), ("mps", "mps"), ("cpu", "cpu")]:
        assert hardware.choose_embedding_device(accelerator).type == embeds
        assert hardware.choose_device(accelerator).type == "cpu"
    assert hardware.choose_precision("auto", torch.device("mps")) == "float32"


def test_ranks_of_torchrun_share_the_cores_out(monkeypatch):
    monkeypatch.setattr(hardware, "cpu_count", lambda: 16)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert hardware.worker_threads() == 1
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "job")
    assert hardware.worker_threads() == 4


def test_predict_honours_the_cache_and_the_accelerator(photos, tiny_model, tmp_path, capsys):
    settings = ["num_novel=3", "epochs=1", "accelerator=cpu", "cache_dir=own", "hydra.run.dir=run"]
    assert run_command(*folder_overrides(photos), *tiny_model, *settings) == 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        encoder = workspace_of(Project.open("run")).embedder().encoder
    assert (encoder.device.type, encoder.cache.file.parents[1]) == ("cpu", tmp_path / "own")
    arguments = ["run=run", f"images={photos}", "out=out.csv"]
    assert predict.main([*arguments, "accelerator=tpu"]) == 2
    assert "accelerator must be" in capsys.readouterr().err
    assert predict.main([*arguments, "accelerator=cpu", "cache_dir=other"]) == 0
    assert len(read_rows("out.csv")) == 72
    assert list(tmp_path.glob("other/features/*.sqlite"))
