"""The tables of counts, of promises and of the 8-bit pass in docs/pools.md."""

import pandas as pd

from experiments.pools.accuracy import read_records
from experiments.record import RESULTS
from experiments.tables.markdown import table

SETS = ["birds", "plankton", "grocery", "signs", "trash"]
MIN_DELIVERED = 0.87


def frame_of(name: str) -> pd.DataFrame:
    return pd.json_normalize(read_records(RESULTS / f"{name}.json"))


def by_set(title: str, records: pd.DataFrame, key: str, form: str = "{:.1%}") -> list[str]:
    means = records.groupby("set")[key].mean()[SETS]
    return [title, *(form.format(mean).removesuffix("%") for mean in means)]


def counts() -> str:
    before, before_late = (part for _, part in frame_of("surveys_baseline").groupby("num_late"))
    now, now_late = (part for _, part in frame_of("surveys").groupby("num_late"))
    rows = [
        by_set("Accuracy of the labels, `e0e5ae5`", before, "accuracy"),
        by_set("Accuracy of the labels", now, "accuracy"),
        by_set("Count error of the tally, `e0e5ae5`", before, "tally_error"),
        by_set("Count error of the tally", now, "tally_error"),
        by_set("Count error of `estimate`", now, "error"),
        by_set("The same, after a check of 300", now, "checked_error"),
        by_set("True counts of 5 or more within their interval", now, "held"),
        by_set("Width, in percent of Wilson's from the check alone", now, "width"),
        by_set(
            "Images of late classes in earlier weeks, `e0e5ae5`", before_late, "too_early", "{:.0f}"
        ),
        by_set("Images of late classes in earlier weeks", now_late, "too_early", "{:.0f}"),
    ]
    return table(["", *map(str.title, SETS)], rows)


def promises() -> str:
    records = frame_of("promises")
    accuracy = records["plain.accuracy"]

    def holds(key: str) -> pd.Series:
        return accuracy.between(records[key].str[0], records[key].str[1])

    figures = {
        "Batches": accuracy.notna(),
        "`expected_accuracy` held the truth": holds("expected"),
        "The range that `predict` stated held it": holds("plain.stated"),
    }
    for kind, title in [("plain", "90% was promised"), ("adapted", "With `adapt=true`, promised")]:
        is_promised = records[f"{kind}.is_promised"]
        figures[title] = is_promised
        is_broken = is_promised & (records[f"{kind}.precision"] < MIN_DELIVERED)
        figures[f"{title}, and under 87% delivered"] = is_broken
    batches = records["batch"]
    rows = [[title, *map(str, each.groupby(batches).sum())] for title, each in figures.items()]
    for title, kind in [("Mean accuracy", "plain"), ("The same with `adapt=true`", "adapted")]:
        means = records[f"{kind}.accuracy"].groupby(batches).mean()
        rows.append([title, *(f"{100 * mean:.1f}" for mean in means)])
    return table(["", "A random third", "Week 2", "Week 3"], rows)


def rounding() -> str:
    records = frame_of("rounding")
    is_int8 = records["precision"] == "int8"
    rows = [by_set("Float", records[~is_int8], "all"), by_set("8 bits", records[is_int8], "all")]
    return table(["", *map(str.title, SETS)], rows)
