"""The table of settings that are chosen without novel labels."""

import pandas as pd

from experiments.label_free import DESIGNED_ON, HELD_OUT, RESULT_FILE
from experiments.tables.markdown import table

_ACCURACY = "traditional/novel"


def picks() -> str:
    runs = pd.read_json(RESULT_FILE, dtype=False)
    runs["setting"] = [f"mu={mu}" if pd.notna(mu) else "uno" for mu in runs["mu"]]
    means = runs.groupby(["data", "ir", "setting"], as_index=False).mean()
    splits = means.groupby(["data", "ir"])
    ways = {
        "By true labels": means.loc[splits[_ACCURACY].idxmax()],
        "By `label_free/score`": means.loc[splits["label_free/score"].idxmax()],
    }
    for setting in sorted(set(means["setting"]), key=lambda each: (each != "uno", each)):
        ways[f"`{setting}`"] = means[means["setting"] == setting]

    def cell(chosen: pd.DataFrame, names: tuple[str, ...]) -> str:
        scores = 100 * chosen[chosen["data"].isin(names)].mean(numeric_only=True)
        return f"{scores[_ACCURACY]:.1f} ({scores[f'{_ACCURACY}_macro']:.1f})"

    parts = {name: (name,) for name in (*DESIGNED_ON, *HELD_OUT)}
    parts |= {"**Designed on**": DESIGNED_ON, "**Held out**": HELD_OUT}
    parts["**All**"] = (*DESIGNED_ON, *HELD_OUT)
    rows = [[title, *(cell(x, names) for x in ways.values())] for title, names in parts.items()]
    return table(["Data", *ways], rows)
