"""Build a W&B dashboard that compares the estimated priors across ir and mu."""

import logging
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from byop_lightning.cli.console import read_pairs, run_command
from byop_lightning.utils.errors import InputError, require
from byop_lightning.utils.storage import absolute, write_json

log = logging.getLogger("byop_lightning.dashboard")


class Lines(NamedTuple):
    """A panel with a line for each setting and key."""

    title: str
    keys: Sequence[str] = ()
    x: str = "epoch"
    is_logarithmic: bool = False
    pattern: str | None = None
    """A regular expression for the keys, where their number depends on the data."""


_LINES = {
    "Prior": [
        Lines(
            "Estimated and true share of every class",
            keys=["profile/estimated", "profile/true"],
            x="profile/rank",
            is_logarithmic=True,
        ),
        Lines("Total variation from the true prior", ["prior/tv"]),
        Lines("Every estimated share", pattern=r"prior/estimated_\d+", is_logarithmic=True),
        Lines("Largest over smallest share, as Sinkhorn uses it", ["prior/used_ratio"]),
    ],
    "Training": [
        Lines("Confidence", ["clusters/confidence"]),
        Lines("Clusters in use", ["clusters/in_use"]),
        Lines("Loss", ["loss/discovery"]),
        Lines("Base classes in pretraining, and guessing", ["base/accuracy", "base/chance"]),
        Lines("Pseudo-labels", ["pseudo_labels/accuracy", "pseudo_labels/accuracy_macro"]),
    ],
    "Scores": [
        Lines("Accuracy", ["traditional/novel"]),
        Lines("Class-averaged accuracy", ["traditional/novel_macro"]),
        Lines("Label-free score", ["label_free/score"]),
        Lines("Each head's accuracy", pattern=r"heads/accuracy_\d+"),
        Lines("The head that is picked", ["heads/picked"]),
        Lines("Base against novel", ["confusion/base_as_novel", "confusion/novel_as_base"]),
    ],
}
_PICTURES = ("prior/bars", "prior/over_time", "prior/by_class", "by_class/bars", "confusion/test")
_SCATTERS = [(axis, score) for score in ("prior/tv", "traditional/novel") for axis in ("ir", "mu")]
_GROUPING = ("setting",)
"""Runs share their `setting` if they differ in nothing but the seed and the machine."""


def build_workspace(entity: str, project: str) -> Any:
    """Build the dashboard, in which each line is the mean over one setting's seeds."""
    import wandb_workspaces.reports.v2 as reports
    import wandb_workspaces.workspaces as workspaces

    def plot(lines: Lines) -> Any:
        return reports.LinePlot(
            title=lines.title,
            x=lines.x,
            y=[*lines.keys],
            log_y=lines.is_logarithmic,
            metric_regex=lines.pattern,
        )

    panels: dict[str, list[Any]] = {name: list(map(plot, each)) for name, each in _LINES.items()}
    panels["Final"] = [reports.MediaBrowser(media_keys=[key]) for key in _PICTURES]
    panels["Final"] += [
        reports.ScatterPlot(x=reports.Config(x), y=reports.SummaryMetric(y)) for x, y in _SCATTERS
    ]
    grouping: list[Any] = [workspaces.Config(key) for key in _GROUPING]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="Priors across ir and mu",
        sections=[workspaces.Section(name=n, panels=p, is_open=True) for n, p in panels.items()],
        runset_settings=workspaces.RunsetSettings(groupby=grouping),
    )


def layout() -> dict[str, Any]:
    """Describe the same panels in the words of W&B's server, which its library keeps private."""

    def panel(kind: str, **config: Any) -> dict[str, Any]:
        return {"viewType": kind, "config": config}

    def plot(lines: Lines) -> dict[str, Any]:
        by_pattern = {"metricRegex": lines.pattern, "useMetricRegex": True} if lines.pattern else {}
        return panel(
            "Run History Line Plot",
            chartTitle=lines.title,
            xAxis=lines.x,
            metrics=[*lines.keys],
            yLogScale=lines.is_logarithmic,
            **by_pattern,
        )

    panels = {name: list(map(plot, each)) for name, each in _LINES.items()}
    panels["Final"] = [panel("Media Browser", mediaKeys=[key]) for key in _PICTURES]
    panels["Final"] += [
        panel("Scatter Plot", xAxis=f"config:{x}.value", yAxis=f"summary:{y}") for x, y in _SCATTERS
    ]
    sections = [{"name": name, "isOpen": True, "panels": each} for name, each in panels.items()]
    grouping = [{"section": "config", "name": f"{key}.value"} for key in _GROUPING]
    return {
        "section": {"panelBankConfig": {"sections": sections}, "runSets": [{"grouping": grouping}]}
    }


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(
        _publish,
        arguments,
        name="dashboard",
        usage="%(prog)s entity=NAME [project=byop-lightning] [out=FILE.json]",
        description=f"{__doc__} With out=, its layout goes to a file and nothing is uploaded.",
    )


def _publish(arguments: Sequence[str]) -> None:
    pairs = read_pairs(arguments, ["entity"], ["project", "out"])
    if "out" in pairs:
        out = absolute(pairs["out"])
        is_layout = out.is_file() and b'"panelBankConfig"' in out.read_bytes()
        is_free = not out.exists() or (out.is_file() and out.stat().st_size == 0)
        require(is_free or is_layout, f"{out} exists, and is no layout. Choose another out.")
        write_json(out, layout())
        log.info("Wrote %s", pairs["out"])
        return
    require(find_spec("wandb_workspaces"), 'This needs an extra: pip install ".[dashboard]"')

    import wandb

    from byop_lightning.runner.wandb_log import has_key

    workspace = build_workspace(pairs["entity"], pairs.get("project", "byop-lightning"))
    require(
        has_key(), "There is no W&B key. Run wandb login, or add out=FILE.json to see the layout."
    )
    try:
        log.info("Dashboard: %s", workspace.save().url)
    except wandb.Error as error:
        raise InputError(f"W&B did not save the dashboard: {error}") from error


if __name__ == "__main__":
    sys.exit(main())
