"""What the other images learn from a person's actions."""

import shutil

import numpy as np
import pytest
from helpers import ROOT, run_command
from reviewing import BLUE, DARK, JUNK, RED, YELLOW, ids_of, labels_of

from byop_lightning import ClassDiscovery, Project
from byop_lightning.project.project import workspace_of

KINDS = ["tee", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]


def run_features(folder, **arrays):
    np.savez(folder.with_suffix(".npz"), **arrays)
    data = ["data=features", f"data.file={folder.with_suffix('.npz')}"]
    assert run_command(*data, f"hydra.run.dir={folder}") == 0


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    """Real features of clothes, of which ten trousers and ten bags are labelled."""
    with np.load(ROOT / "tests/clustering/fashion_mnist.npz") as arrays:
        features = arrays["features"]
        kinds = np.array(KINDS)[arrays["classes"]]
    labels = np.full_like(kinds, "")
    for kind in ("trouser", "bag"):
        labels[np.flatnonzero(kinds == kind)[:10]] = kind
    folder = tmp_path_factory.mktemp("shop") / "run"
    ids = [f"{kind}_{row}" for row, kind in enumerate(kinds)]
    run_features(folder, features=features, label=labels, id=ids)
    return folder


@pytest.fixture
def shop(shop_run, in_empty_folder):
    return Project.open(shutil.copytree(shop_run, "run"))


def home_of(project, kind):
    return labels_of(project)[ids_of(project, kind)].mode()[0]


def count_right(project, kind):
    return (labels_of(project)[ids_of(project, kind)] == kind).sum()


def right_after_moves(shop, kind, stray, count):
    """Name the cluster of a `kind`, move strays out, and count its right images both times."""
    strays = [x for x in shop.members(home_of(shop, kind)) if x.startswith(stray)][:count]
    assert len(strays) == count
    shop.name(home_of(shop, kind), kind)
    before = count_right(shop, kind)
    assert before > 20
    for image in strays:
        shop.answer({image: stray})
    return before, count_right(shop, kind)


@pytest.mark.parametrize(("kind", "stray"), [("tee", "shirt"), ("sneaker", "boot")])
def test_a_cluster_stays_when_three_strays_are_moved_out(shop, kind, stray):
    before, after = right_after_moves(shop, kind, stray, count=3)
    assert after >= before - 2


@pytest.mark.xfail(
    reason="Six moves to a similar new class take a fifth or more of the right images along.",
    raises=AssertionError,
    strict=True,
)
@pytest.mark.parametrize(("kind", "stray"), [("tee", "shirt"), ("sneaker", "boot")])
def test_a_cluster_stays_when_six_strays_are_moved_out(shop, kind, stray):
    before, after = right_after_moves(shop, kind, stray, count=6)
    assert after >= before - 2


@pytest.mark.parametrize("is_question", [False, True])
@pytest.mark.parametrize("marks", [1, 5])
def test_a_few_marks_of_junk_take_no_class_along(shop, is_question, marks):
    sandals = [x for x in shop.suggest(600) if x.startswith("sandal")] if is_question else []
    marked = (sandals or shop.members(home_of(shop, "sandal")))[:marks]
    shop.answer(dict.fromkeys(marked, JUNK))
    table = shop.table()
    originals = workspace_of(shop).current_labels().guesses.originals
    is_marked = np.isin(originals, originals[table["id"].isin(marked)])  # Copies go along.
    is_junk = table["id"].str.startswith("sandal") & (table["label"] == JUNK)
    assert (is_junk & ~is_marked).sum() == 0


def test_naming_spares_questions_about_the_typical_images(shop):
    def accuracy_after_questions():
        shop.answer({image: image.partition("_")[0] for image in shop.suggest(15)})
        return np.mean([image.startswith(label) for image, label in labels_of(shop).items()])

    alone = accuracy_after_questions()
    shop.undo()
    for label in shop.counts()["label"]:
        if label.startswith("cluster_"):
            shop.name(label, shop.members(label)[0].partition("_")[0])
    assert accuracy_after_questions() > alone + 0.01


def test_ten_marks_catch_a_kind_of_junk(project):
    project.name(BLUE, "blue")
    project.answer(dict.fromkeys(ids_of(project, "yellow")[:1], JUNK))
    assert project.followers() == {}
    project.answer(dict.fromkeys(ids_of(project, "yellow")[1:10], JUNK))
    assert project.followers() == dict.fromkeys(ids_of(project, "yellow")[10:], JUNK)


def test_marks_on_unlike_images_are_no_kind_of_junk(project):
    marked = [x for kind in ("blue", "yellow", "dark", "red") for x in ids_of(project, kind)[:2]]
    project.answer(dict.fromkeys(marked, JUNK))
    assert project.followers() == {}


def test_one_move_takes_no_cluster_along(project):
    project.name(BLUE, "blue")
    project.answer({project.members("blue")[0]: RED})
    assert len(project.followers()) <= 2


def test_the_estimator_spreads_junk_as_a_project_does(squares):
    arrays = np.load(squares / "features.npz")
    labels = [label or None for label in arrays["label"]]
    yellow = np.flatnonzero(np.char.startswith(arrays["path"], "yellow"))
    model = ClassDiscovery(warm_start=True).fit(arrays["features"], labels)
    for marks, caught in [(1, 1), (10, 30)]:
        model.fit(arrays["features"], labels, junk=yellow[:marks])
        assert (model.labels_ < 0).sum() == caught


def test_a_rejection_does_not_bar_an_image_from_the_class_that_its_cluster_joins(project):
    strays = ids_of(project, "dark")[:5]
    project.accept(DARK, strays, but=strays)
    their_labels = labels_of(project)[strays]
    other = their_labels.mode()[0]
    project.merge(DARK, into=other)
    assert labels_of(project)[strays].tolist() == their_labels.tolist()


def test_ticks_are_confirmed_and_unticks_stay_out(project):
    page = project.members(YELLOW)
    project.accept(YELLOW, page, but=page[-2:])
    table = project.table().set_index("id")
    assert set(table["source"][page[:-2]]) == {"confirmed"}
    assert YELLOW not in set(table["label"][page[-2:]])


def test_a_slip_is_listed_and_never_overruled(project):
    project.name(BLUE, "blue")
    project.name(YELLOW, "yellow")
    first, *others = ids_of(project, "blue")[:5]
    project.answer(dict.fromkeys(others, "blue"))
    assert project.slips() == {}
    project.answer({first: "yellow"})
    assert project.slips() == {first: "blue"}
    assert labels_of(project)[first] == "yellow"
    project.answer({first: "yellow"})
    assert Project.open("run").slips() == {}


def test_skips_last_and_questions_go_on(project):
    skipped = project.suggest(50)
    project.skip(skipped)
    more = Project.open("run").suggest(50)
    assert len(more) == 50
    assert not set(more) & set(skipped)


def test_images_are_found_by_name_and_by_likeness(project):
    assert project.search("DARK_") == ids_of(project, "dark")
    first, *others = ids_of(project, "dark")
    assert set(project.similar(first, 19)) == set(others)
