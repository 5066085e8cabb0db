"""The settings that choose a benchmark's classes and sizes."""

import numpy as np
import pytest
from helpers import SMALL, plan_of

from byop_lightning import InputError


def data_of(*settings):
    return plan_of(*settings).data


@pytest.mark.parametrize(
    ("setting", "novel"),
    [("+data.num_base=3", "3456789"), ("+data.novel_classes=[3,4]", "34")],
)
def test_a_built_in_benchmark_takes_another_division(setting, novel):
    plan = plan_of(*SMALL, setting)
    assert plan.data.novel_names == list(novel)
    assert plan.data.base_names == [name for name in "0123456789" if name not in novel]
    assert plan.facts["num_novel"] == len(novel)


def test_held_out_base_classes_are_the_novel_ones_and_use_only_labelled_images():
    whole = data_of(*SMALL)
    data = data_of(*SMALL, "data.holdout_base=2")
    assert (data.base_names, data.novel_names) == (list("024"), list("13"))
    assert sorted(data.labeled.ids + data.unlabeled.ids) == sorted(whole.labeled.ids)
    assert data.novel_sizes.tolist() == whole.base_sizes[[1, 3]].tolist()
    assert set(data.test.ids) == set(np.array(whole.test.ids)[whole.test.classes < 5])
    with pytest.raises(InputError, match="must leave a base class"):
        data_of(*SMALL, "data.holdout_base=5")


def test_the_largest_class_has_one_size_at_every_ratio_or_the_cure_is_named():
    classes = np.repeat(np.arange(6), [500, 100, 25, 400, 90, 20])
    features = np.random.default_rng(0).normal(size=(len(classes), 8))
    np.savez("uneven.npz", features=features, classes=classes)
    settings = ["data=class_features", "data.file=uneven.npz"]
    assert {data_of(*settings, f"ir={ir}").novel_sizes[0] for ir in (10, 30, 100)} == {169}
    for ir in (1, 200):
        with pytest.raises(InputError, match=r"Give one data\.head_size"):
            data_of(*settings, f"ir={ir}")
    assert data_of(*settings, "ir=1", "data.head_size=null").novel_sizes.tolist() == [16] * 3
