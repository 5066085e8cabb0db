import pytest
from helpers import SHORT, plan_of, run_command, train

from byop_lightning.runner import plan as planning
from byop_lightning.training.callbacks import Monitor


@pytest.mark.parametrize(
    "recipe",
    [["recipe=quick"], ["recipe=laptop", "stages.discovery.batching.min_steps=5"]],
    ids=["quick", "laptop"],
)
def test_the_estimate_counts_the_pixels_that_training_sees(recipe, monkeypatch, tmp_path):
    pixels = []

    def count(self, trainer, module, batch, batch_idx):
        pixels.append(batch.views[:, :, 0].numel())

    monkeypatch.setattr(Monitor, "on_train_batch_start", count)
    monkeypatch.setattr(planning, "seconds_per_view", lambda plan, side: side**2)
    plan = plan_of(*SHORT, *recipe, "epochs=2", f"cache_dir={tmp_path}")
    train(plan)
    assert planning.training_seconds(plan) == sum(pixels)


def test_a_resumed_run_counts_only_what_is_left(monkeypatch):
    monkeypatch.setattr(planning, "seconds_per_view", lambda plan, side: 1)
    resumed = plan_of(*SHORT, "epochs=8")
    resumed.record = {"stage": "discovery", "epochs_done": 5}
    rest = plan_of(*SHORT, "epochs=3", "pretrain_epochs=0")
    assert planning.training_seconds(resumed) == planning.training_seconds(rest)


@pytest.mark.parametrize("recipe", ["paper", "quick"])
def test_the_papers_recipe_tells_its_duration_before_its_first_step(recipe, monkeypatch, capsys):
    told = []
    monkeypatch.setattr(planning, "training_seconds", lambda plan: 30 * 3600)
    monkeypatch.setattr(
        Monitor, "on_train_start", lambda *_: told.append("".join(capsys.readouterr()))
    )
    settings = [f"recipe={recipe}", "backbone=small", "epochs=1", "accelerator=cpu"]
    assert run_command(*SHORT, *settings, "hydra.run.dir=run") == 0
    assert ("about 30 hours. recipe=laptop" in told[0]) == (recipe == "paper")
