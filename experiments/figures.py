"""The paper's figures, from the four runs of sweeps/figures.txt.

python -m experiments.figures RUNS_DIR OUT_DIR
"""

import sys
from pathlib import Path

import numpy as np
import torch

from byop_lightning.project.report import figures
from byop_lightning.runner.preparation import embed_data, plan_run
from byop_lightning.sweeps.summary import find_runs
from byop_lightning.training.data.batches import EvalBatches
from byop_lightning.training.networks.heads import unit
from byop_lightning.training.trained import TrainedRun
from experiments.record import read_prior

SAMPLE = 1500
UNO = ("uniform", "fixed")
BYOP = ("estimated", "dynamic")
FIXED = ("estimated", "fixed")


@torch.no_grad()
def look_inside(run: Path, inputs: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The best head's projections [N, P] and its probabilities over the novel classes [N, Cn]."""
    trained = TrainedRun(run)
    projections = []
    logits = []
    method = trained.method
    head = trained.result["head"]
    for batch in EvalBatches(inputs.to(trained.device)):
        cosines, z = (x[0, head] for x in method.heads["novel"](method.features(batch.views)))
        projections.append(unit(z)[batch.index >= 0])
        logits.append(cosines[batch.index >= 0] / method.temperature)
    return torch.cat(projections).cpu().numpy(), torch.cat(logits).softmax(-1).cpu().numpy()


def main(parent: Path, out: Path) -> None:
    runs = {
        (run.config["choices"]["prior"], run.config["choices"]["loss"]): run
        for run in find_runs(parent)
        if run.config["method"]["_target_"].endswith("UNO") and run.config["seed"] == 0
    }
    data = embed_data(plan_run(runs[BYOP].config)).data
    rows = np.random.default_rng(0).permutation(len(data.truth))[:SAMPLE]
    inputs = data.inputs[data.num_labeled + rows]
    truth = data.truth[rows] - data.num_base
    inside = {key: look_inside(runs[key].path, inputs) for key in (UNO, BYOP, FIXED)}
    out.mkdir(parents=True, exist_ok=True)

    figure = figures.new_figure(9, 4)
    for place, (key, title) in enumerate([(UNO, "UNO"), (BYOP, "UNO + BYOP")], start=1):
        axes = figure.add_subplot(1, 2, place, title=title)
        figures.draw_map(axes, figures.embed_in_plane(inside[key][0]), truth)
    figure.savefig(out / "tsne.png")

    figures.prior_bars(**read_prior(runs[BYOP].path)).savefig(out / "prior.png")

    figure = figures.new_figure(9, 3.2)
    confidence = figures.add_axes(figure, 1, 2, 1, xlabel="Confidence (%)", ylabel="Images")
    ranks = figures.add_axes(figure, 1, 2, 2, xlabel="Rank", ylabel="Mean probability")
    for key, name, color, shift in [
        (FIXED, "Fixed", figures.GREY, -0.2),
        (BYOP, "Dynamic", figures.BLUE, 0.2),
    ]:
        ranked = -np.sort(-inside[key][1], axis=1)
        bins = np.linspace(0, 100, 26)
        confidence.hist(100 * ranked[:, 0], bins, histtype="step", color=color, linewidth=2)
        means = ranked.mean(axis=0)[:10]
        ranks.bar(np.arange(1, len(means) + 1) + shift, means, 0.4, color=color, label=name)
    confidence.set_xticks(range(0, 101, 20))
    ranks.legend(frameon=False, title="Temperature")
    figure.savefig(out / "temperature.png")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
