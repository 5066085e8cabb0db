"""`ClassDiscovery` as each release pickled it. These must load, so never renew them."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from helpers import STORED

from byop_lightning import ClassDiscovery, InputError

PICKLES = sorted(STORED.glob("estimators/*/*.pickle"))
FITTED = [file for file in PICKLES if file.stem != "unfitted"]


def named(file):
    return f"{file.parent.name}-{file.stem}"


@pytest.mark.parametrize("file", FITTED, ids=named)
def test_a_stored_estimator_predicts_as_its_release_did_and_goes_on(file):
    expected = np.load(file.with_name("expected.npz"))
    model = pickle.loads(pickle.dumps(pickle.loads(file.read_bytes())))
    found = {
        "labels": model.labels_,
        "confidence": model.confidence_,
        "predicted": model.predict(expected["new"]),
        "proba": model.predict_proba(expected["new"]),
        "novelty": model.novelty(expected["new"]),
        "count": [model.count_.best, model.count_.low, model.count_.high],
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[f"{file.stem}_{name}"], atol=1e-4, err_msg=name)
    assert model.transduction_[0] == "heron"

    labels = [label or None for label in expected["y"].tolist()]
    (row,) = model.suggest(1)
    labels[row] = "owl"
    assert model.fit(expected["X"], labels).transduction_[row] == "owl"


@pytest.mark.parametrize("file", sorted(set(PICKLES) - set(FITTED)), ids=named)
def test_a_stored_estimator_that_was_never_fitted_keeps_its_settings(file):
    model = pickle.loads(file.read_bytes())
    assert model.get_params() == ClassDiscovery(3, granularity=2.0).get_params()


def test_the_oldest_pickle_loads_in_a_program_that_has_imported_nothing():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).num_novel_)"
    with (STORED / "estimators/e8b8c8f/cold.pickle").open("rb") as file:
        assert subprocess.check_output([sys.executable, "-c", program], stdin=file).strip() == b"3"


def test_a_pickle_names_no_inner_class_and_a_later_format_is_refused():
    model = pickle.loads((STORED / "estimators/e0e5ae5/warm.pickle").read_bytes())
    ours = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            if not module.startswith("numpy"):
                ours.add(name)
            return super().find_class(module, name)

    Watcher(io.BytesIO(pickle.dumps(model))).load()
    assert ours == {"ClassDiscovery"}
    with pytest.raises(InputError, match="Upgrade"):
        ClassDiscovery().__setstate__(model.__getstate__() | {"format_version": 99})
