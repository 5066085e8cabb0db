"""The classifier for new images, and what a project expects of it."""

import re

import numpy as np
import pytest
from helpers import read_rows, run_command
from sklearn.preprocessing import normalize

from byop_lightning import Project, predict
from byop_lightning.clustering.confidence import shift_shown_by
from byop_lightning.clustering.ridge import JITTER, KernelRidge, kernel
from byop_lightning.project.project import workspace_of

WIDTH = 24


def bursts(seed, count, *, frames=1, noise=0.4, offset=0):
    """Make `count` bursts of four classes. A burst's frames are alike, but are no copies."""
    random = np.random.default_rng(seed)
    kinds = np.repeat(np.arange(count) % 4, frames)
    scenes = np.repeat(random.normal(0, noise, (count, WIDTH)), frames, axis=0)
    features = np.eye(WIDTH)[kinds] + scenes + random.normal(0, noise / 3, scenes.shape) + offset
    names = [f"{seed}-{row // frames}" for row in range(len(kinds))]
    return features, np.array([f"kind {kind}" for kind in kinds]), names


def save(name, features, names, labels=None):
    ids = [f"{name} {row}" for row in range(len(features))]
    labels = [""] * len(ids) if labels is None else labels
    np.savez(name, features=features, id=ids, burst=names, label=labels)
    return ids


def answered(features, truth, names, *overrides):
    """Run with a few labels, and confirm every image."""
    ids = save("first.npz", features, names, np.where(np.arange(len(truth)) < 40, truth, ""))
    assert run_command("data=features", "data.file=first.npz", *overrides, "hydra.run.dir=run") == 0
    project = Project.open("run")
    project.answer(dict(zip(ids, truth, strict=True)))
    return project


def outcome(project, features, truth):
    found = project.predict(features)
    return np.array([x.name for x in found]) == truth, np.array([x.confidence for x in found])


@pytest.mark.parametrize("num_anchors", [60, 30, 12])
def test_held_out_scores_are_those_of_a_fit_without_the_group(num_anchors):
    random = np.random.default_rng(0)
    points = normalize(random.normal(size=(60, 8))).astype(np.float32)
    targets = np.eye(3, dtype=np.float32)[np.arange(60) % 3]
    ridge = random.uniform(0.1, 2, 60)
    groups = random.permutation(np.r_[np.arange(20), np.arange(20) // 4 + 20, [99] * 20])
    anchors = points[:num_anchors]
    regression = KernelRidge(points, targets, ridge, sharpness=2, anchors=anchors)
    rows = random.permutation(60)[:40]
    gram = kernel(points.astype(float), anchors, 2)
    penalty = gram[:num_anchors] + (num_anchors < 60) * JITTER * np.eye(num_anchors)

    def fitted(weights):
        weighted = gram.T * weights
        return gram @ np.linalg.solve(weighted @ gram + penalty, weighted @ targets)

    np.testing.assert_allclose(regression.scores(points), fitted(1 / ridge), atol=2e-3)
    for row, scores in zip(rows, regression.left_out_scores(groups, rows), strict=True):
        without_group = fitted(np.where(groups == groups[row], 0, 1 / ridge))
        np.testing.assert_allclose(scores, without_group[row], atol=2e-3)


def test_the_frames_of_a_burst_do_not_vouch_for_each_other():
    project = answered(*bursts(0, 120, frames=5), "data.group_column=burst")
    is_right, _ = outcome(project, *bursts(1, 2000)[:2])
    expected = workspace_of(project).forecaster().accuracy_alike
    assert 0.6 < is_right.mean() < 0.88
    assert expected.low < is_right.mean() < expected.high < 0.95
    assert expected.value == pytest.approx(is_right.mean(), abs=0.08)
    assert np.mean([x.fits_nothing for x in project.predict(bursts(1, 500)[0])]) < 0.1
    assert "holding out whole groups" in project.write_report().read_text()


def test_whole_batches_are_held_out_where_there_are_several():
    project = answered(*bursts(0, 200, noise=0.15))
    assert project.expected_accuracy().value > 0.95
    # In this batch the classes look like each other's, which only the batch itself can teach.
    features, truth, names = bursts(1, 200, noise=0.15, offset=np.eye(WIDTH)[10])
    save("second.npz", features, names, np.roll(truth, 1))
    project.add("second.npz")
    assert project.expected_accuracy().value < 0.5
    assert "whole batches" in workspace_of(project).forecaster().describe()


def test_confidence_is_calibrated_and_a_threshold_keeps_its_precision(capsys):
    project = answered(*bursts(0, 800))
    features, truth, _ = bursts(1, 3000)
    is_right, confidence = outcome(project, features, truth)
    for low, high in [(0.3, 0.7), (0.7, 0.9), (0.9, 1)]:
        is_in = (low < confidence) & (confidence <= high)
        assert is_right[is_in].mean() == pytest.approx(confidence[is_in].mean(), abs=0.06)

    np.save("new.npy", features)
    assert predict.main(["run=run", "images=new.npy", "out=new.csv", "precision=95%"]) == 0
    is_left = np.array([row["needs_review"] == "1" for row in read_rows("new.csv")])
    assert is_right.mean() < 0.9
    assert is_right[~is_left].mean() == pytest.approx(0.95, abs=0.02)
    assert is_left.mean() == pytest.approx(project.threshold(0.95).left_to_person, abs=0.06)
    assert "of these predictions to be right" in capsys.readouterr().out
    assert project.threshold(0.9999).left_to_person == 1


def test_hard_questions_that_fail_as_expected_do_not_lower_the_estimate():
    is_right = np.arange(400) % 10 < 3
    assert shift_shown_by(np.full(400, 0.3), is_right)[0] == pytest.approx(0, abs=0.02)
    shift, error = shift_shown_by(np.full(400, 0.5), is_right)
    assert shift == pytest.approx(np.log(3 / 7), abs=0.1)
    assert error < shift_shown_by(np.full(20, 0.5), is_right[:20])[1]


def test_the_prediction_follows_an_answer_and_its_undoing():
    features, truth, names = bursts(0, 200, noise=0.15)
    project = answered(features, truth, names)
    new = bursts(1, 40, noise=0.15)[0][::4]
    members = project.members("kind 0")
    project.answer(dict.fromkeys(members, "other"))
    assert {each.name for each in project.predict(new)} == {"other"}
    project.undo()
    assert {each.name for each in project.predict(new)} == {"kind 0"}


@pytest.mark.parametrize(("noise", "is_unlike"), [(0.15, False), (0.25, True)])
def test_add_says_when_a_batch_is_unlike_the_earlier_ones(noise, is_unlike, capsys):
    project = answered(*bursts(0, 60, frames=4, noise=0.15), "data.group_column=burst")
    features, _, names = bursts(1, 40, frames=4, noise=noise)
    save("second.npz", features, names)
    project.add("second.npz")
    for text in (
        capsys.readouterr().err,
        (workspace_of(project).folder.path / "report.html").read_text(),
    ):
        assert ("Batch 2 is unlike the earlier ones" in text) == is_unlike


def with_unseen_class(count):
    """Add images that lie beside kind 0, and so pass for sure members of it."""
    features, truth, _ = bursts(1, 300, noise=0.15)
    unseen = np.eye(WIDTH)[0] + 0.5 * np.eye(WIDTH)[9]
    unseen = unseen + np.random.default_rng(2).normal(0, 0.1, (count, WIDTH))
    np.save("new.npy", np.r_[features, unseen])
    return np.r_[truth, ["unseen"] * count]


def precision_of(truth, *arguments):
    command = ["run=run", "images=new.npy", "out=new.csv", "overwrite=true", "precision=0.9"]
    assert predict.main([*command, *arguments]) == 0
    pairs = zip(read_rows("new.csv"), truth, strict=True)
    return np.mean([row["name"] == true for row, true in pairs if row["needs_review"] == "0"])


def test_a_batch_with_an_unseen_class_is_promised_no_precision(capsys):
    answered(*bursts(0, 400, noise=0.15))
    assert precision_of(with_unseen_class(0)) > 0.9
    assert "cannot be promised" not in capsys.readouterr().err
    truth = with_unseen_class(100)
    assert precision_of(truth) < 0.85
    said = capsys.readouterr()
    assert "This batch cannot be promised a precision of 90%" in said.err
    assert int(re.search(r"Expect (\d+)%", said.out)[1]) < 75
    assert precision_of(truth, "adapt=true") > 0.9


def test_a_prediction_depends_on_its_image_alone():
    project = answered(*bursts(0, 200))
    features = bursts(1, 200)[0]
    whole = [row[1:] for row in project.predict(features)]
    assert [row[1:] for row in project.predict(features[::4])] == whole[::4]


def test_the_expected_accuracy_allows_for_another_mix_until_the_batches_are_alike():
    project = answered(*bursts(0, 200, noise=0.15))
    lows = [project.expected_accuracy().low]
    for seed in (1, 2):
        features, truth, names = bursts(seed, 100, noise=0.15)
        save(f"{seed}.npz", features, names, truth)
        project.add(f"{seed}.npz")
        lows.append(project.expected_accuracy().low)
    assert lows[0] < 0.5 < 0.75 < lows[1] < lows[2]


@pytest.mark.parametrize("pattern", ["scene{burst}_{frame}.jpg", "{burst:05d}_{frame:05d}.jpg"])
def test_bursts_that_only_the_file_names_show_are_held_out_whole(pattern, capsys):
    features, truth, _ = bursts(0, 120, frames=5)
    ids = [pattern.format(burst=row // 5, frame=row % 5) for row in range(600)]
    np.savez("a.npz", features=features, id=ids, label=np.where(np.arange(600) < 40, truth, ""))
    assert run_command("data=features", "data.file=a.npz", "hydra.run.dir=run") == 0
    assert "The file names show 120 bursts, of 600 images." in capsys.readouterr().out
    project = Project.open("run")
    project.answer(dict(zip(ids, truth, strict=True)))
    is_right, _ = outcome(project, *bursts(1, 2000)[:2])
    assert project.expected_accuracy().value == pytest.approx(is_right.mean(), abs=0.08)


@pytest.mark.parametrize(("frames", "notice"), [(5, "times in date show 60 bursts"), (1, None)])
def test_close_times_are_bursts_only_if_their_images_are_alike(frames, notice):
    features, _, _ = bursts(0, 300 // frames, frames=frames)
    times = [f"2026-03-02 {row // 25:02d}:{row // 5 % 5}0:0{row % 5}" for row in range(300)]
    np.savez("a.npz", features=features, date=times)
    assert run_command("data=features", "data.file=a.npz", "hydra.run.dir=run") == 0
    found = workspace_of(Project.open("run")).bursts.notice
    assert notice in found if notice else found is None


def test_files_that_are_numbered_by_their_class_are_no_bursts():
    random = np.random.default_rng(0)
    kinds = np.arange(200) % 10
    features = np.eye(WIDTH)[kinds] + random.normal(0, 0.1, (200, WIDTH))
    ids = [f"class{kind}_{row}.jpg" for row, kind in enumerate(kinds)]
    np.savez("a.npz", features=features, id=ids, label=np.where(np.arange(200) < 80, kinds, -1))
    assert run_command("data=features", "data.file=a.npz", "hydra.run.dir=run") == 0
    assert workspace_of(Project.open("run")).bursts.notice is None


def test_one_mark_of_junk_hardly_moves_the_expected_accuracy():
    random = np.random.default_rng(0)
    kinds = np.arange(900) % 20
    features = np.eye(WIDTH)[kinds] + random.normal(0, 0.2, (900, WIDTH))
    np.savez("a.npz", features=features, label=np.where(np.arange(900) < 300, kinds, -1))
    assert run_command("data=features", "data.file=a.npz", "hydra.run.dir=run") == 0
    project = Project.open("run")
    before = project.expected_accuracy()
    project.answer({"899": "(junk)"})
    assert project.expected_accuracy() == pytest.approx(before, abs=0.01)
