"""Write the tables in README.md and docs from experiments/results.

python -m experiments.pages

A page asks for a table with `<!-- table NAME ARGUMENTS -->`, followed by `<!-- end -->`.
"""

import re
from collections.abc import Callable
from pathlib import Path

from experiments.tables import (
    adaptive,
    equations,
    features,
    label_free,
    laptop,
    leaderboard,
    methods,
    next_week,
    pools,
    review,
    rules,
    surveys,
)

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TABLES: dict[str, Callable[..., str]] = {
    "headline": methods.headline,
    "laptop": laptop.beside_paper,
    "laptop_details": laptop.details,
    "adaptive_ablation": adaptive.ablation,
    "adaptive_elsewhere": adaptive.other_data,
    "comparison": methods.comparison,
    "ablation": methods.ablation,
    "adjustment": methods.adjustment,
    "exact_marginal": equations.marginal,
    "exact_adjustment": equations.adjustment,
    "paper": methods.paper,
    "sweep": methods.sweep,
    "label_free": label_free.picks,
    "rules": rules.comparison,
    "counts": rules.counts,
    "pools": pools.comparison,
    "pool_headline": pools.headline,
    "pool_counts": pools.counts,
    "worth": pools.worth,
    "pool_seeds": pools.each_seed,
    "features": features.gains,
    "models": features.models,
    "leaderboard": leaderboard.board,
    "entropy_weights": leaderboard.weights,
    "next_week": next_week.outcomes,
    "review": review.accuracy,
    "review_actions": review.actions,
    "review_strays": review.strays,
    "batches": review.batches,
    "surveys": surveys.counts,
    "promises": surveys.promises,
    "rounding": surveys.rounding,
    "pool_checks": pools.checks,
}


def filled(text: str) -> str:
    def fill(match: re.Match[str]) -> str:
        name, *arguments = match[1].split()
        return f"<!-- table {match[1]} -->\n{TABLES[name](*arguments)}\n<!-- end -->"

    return re.sub(r"<!-- table ([^>]*) -->\n.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
