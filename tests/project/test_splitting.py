"""Splits for training, which must never leak."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows, run_command
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision.datasets import ImageFolder

from byop_lightning import InputError, Project, export
from byop_lightning.project.export.sides import Links, split_images
from byop_lightning.project.project import workspace_of

WIDTH = 32


class Survey:
    """Writes batches of images with features, and remembers which are the same picture."""

    def __init__(self, home, seed=0):
        self.home = Path(home).absolute()
        self.random = np.random.default_rng(seed)
        self.images = []
        self.num_written = 0

    def shoot(self, kind, burst="", is_labeled=True, like=None, is_exact=False):
        feature = np.eye(WIDTH)[kind] + self.random.normal(0, 0.12, WIDTH)
        pixels = self.random.integers(0, 256, (4, 4, 3), np.uint8)
        if like:
            feature = like["feature"] + self.random.normal(0, 0 if is_exact else 1e-5, WIDTH)
            pixels = like["pixels"] if is_exact else pixels
        path = self.home / f"{len(self.images)}.png"
        Image.fromarray(pixels).save(path)
        image = {"path": str(path), "feature": feature, "pixels": pixels, "burst": burst}
        image |= {"kind": kind, "label": f"kind {kind}" * is_labeled}
        image["picture"] = like["picture"] if like else len(self.images)
        self.images.append(image)
        return image

    def save(self):
        """Put the images since the last call into the project."""
        new = self.images[self.num_written :]
        file = self.home / f"from{self.num_written}.npz"
        columns = {key: [x[key] for x in new] for key in ("path", "label", "burst")}
        np.savez(file, features=[x["feature"] for x in new], **columns)
        run = self.home / "run"
        if self.num_written == 0:
            data = ["data=features", f"data.file={file}", "data.group_column=burst"]
            assert run_command(*data, f"hydra.run.dir={run}") == 0
        else:
            Project.open(run).add(file)
        self.num_written = len(self.images)
        return Project.open(run)

    def split(self, share=0.25):
        """Export, and return each image's side by the files that were written."""
        out = Project.open(self.home / "run").export(tempfile.mkdtemp(dir=self.home), split=share)
        rows = read_rows(out / "manifest.csv")
        written = {x.relative_to(out).as_posix() for x in out.glob("*/*/*")}
        assert written == {row["exported_as"] for row in rows} - {""}
        assert all(row["source"] != "guessed" for row in rows if row["side"] == "val")
        return {row["id"]: row["exported_as"].partition("/")[0] for row in rows}


@pytest.fixture
def survey():
    survey = Survey(".")
    for kind, burst, frame in itertools.product(range(2), range(8), range(3)):
        survey.shoot(kind, f"{kind}-{burst}", is_labeled=frame < 2)
    for _ in range(8):
        survey.shoot(2, is_labeled=False)
    survey.save()
    return survey


@settings(max_examples=4)
@given(seed=st.integers(0, 10**6))
def test_no_export_leaks_as_a_project_grows(seed):
    with tempfile.TemporaryDirectory() as home:
        survey = Survey(home, seed)
        random = survey.random
        history = {}
        for size in (60, 25, 25):
            for _ in range(size):
                is_copy = survey.images and random.random() < 0.2
                like = survey.images[random.integers(len(survey.images))] if is_copy else None
                survey.shoot(
                    like["kind"] if like else random.integers(3),
                    burst=f"b{random.integers(50)}" * (random.random() < 0.6),
                    is_labeled=random.random() < 0.6,
                    like=like,
                    is_exact=random.random() < 0.5,
                )
            survey.save()
            sides = survey.split()
            for image, side in sides.items():
                assert not side or history.setdefault(image, side) == side
            # Nor may today's validation hold what an earlier export trained on.
            for link in ("burst", "picture"):
                train, val = (
                    {x[link] for x in survey.images if history.get(x["path"]) == side} - {""}
                    for side in ("train", "val")
                )
                assert train
                assert val
                assert not train & val


@settings(max_examples=150)
@given(seed=st.integers(0, 10**6), share=st.sampled_from([0.1, 0.3, 0.7]))
def test_no_link_crosses_a_split_and_every_image_keeps_its_side(seed, share):
    random = np.random.default_rng(seed)
    bursts = random.integers(0, random.integers(3, 120), 60)
    pairs = random.integers(0, 60, (random.integers(0, 20), 2))
    groups = random.integers(1, 4, 60)
    earlier = {}
    for size in (20, 40, 60):
        keys = [f"{seed}-{row}" for row in range(size)]
        links = Links(sets=[bursts[:size]], pairs=pairs[(pairs < size).all(axis=1)])
        is_answered = random.random(size) < 0.6
        is_wanted = random.random(size) < 0.9
        split = split_images(
            links,
            keys=keys,
            classes=groups[:size],
            is_answered=is_answered,
            is_wanted=is_wanted,
            earlier=earlier,
            share=share,
        )
        exported = np.where(is_wanted & (split.reasons == ""), split.sides, "")
        assert (exported != "")[is_wanted & (split.reasons == "")].all()
        assert is_answered[exported == "val"].all()
        assert not set(bursts[:size][exported == "train"]) & set(bursts[:size][exported == "val"])
        assert {"train", "val"} not in [set(exported[pair]) for pair in links.pairs]
        now = {key: side for key, side in zip(keys, split.sides, strict=True) if side}
        assert earlier.items() <= now.items()
        earlier = now


def test_a_split_takes_its_share_and_names_what_it_leaves(survey, capsys):
    assert export.main(["run=run", "format=folders", "split=0.25", "out=out"]) == 0
    said = capsys.readouterr().err
    train, val = (ImageFolder(f"out/{side}", allow_empty=True) for side in ("train", "val"))
    assert train.class_to_idx == val.class_to_idx
    assert [val.classes[x] for x in val.targets] == ["kind 0"] * 4 + ["kind 1"] * 4
    left_out = [row for row in read_rows("out/manifest.csv") if row["side"] == "left_out"]
    assert len(left_out) == 4
    assert all(row["id"] in said and "guess" in row["left_out_because"] for row in left_out)
    assert "never been in training: cluster_000." in said

    guess = left_out[0]
    Project.open("run").answer({guess["id"]: guess["label"]})
    assert survey.split()[guess["id"]] == "val"


@pytest.mark.parametrize("is_exact", [True, False])
def test_a_new_image_that_links_both_sides_is_the_one_left_out(survey, is_exact, capsys):
    before = survey.split()
    train, val = (
        next(x for x in survey.images if before[x["path"]] == s) for s in ("train", "val")
    )
    bridge = survey.shoot(train["kind"], val["burst"], like=train, is_exact=is_exact)
    follower = survey.shoot(val["kind"], val["burst"])
    survey.save()
    assert survey.split() == before | {bridge["path"]: "", follower["path"]: "val"}
    assert bridge["path"] in capsys.readouterr().err


def test_a_copy_that_was_resized_stays_with_its_original(survey):
    originals = [x for x in survey.images if x["label"]]
    copies = [survey.shoot(x["kind"]) for x in originals]  # Their features are far apart.
    for original, copy in zip(originals, copies, strict=True):
        enlarged = Image.open(original["path"]).resize((48, 48), Image.Resampling.BILINEAR)
        enlarged.resize((36, 36)).save(copy["path"])
    survey.save()
    sides = survey.split()
    assert [sides[x["path"]] for x in copies] == [sides[x["path"]] for x in originals]


def test_a_split_without_any_validation_is_refused_and_settles_no_side(project):
    labels = project.table().query("source == 'given'")
    project.reject(dict(zip(labels["id"], labels["label"], strict=True)))
    with pytest.raises(InputError, match="No image can go to validation"):
        project.export("out", split=0.2)
    assert not Path("out").exists()
    assert workspace_of(Project.open("run")).store.sides() == {}


@pytest.mark.parametrize("words", ["split=20", "split=0", "split=a", "split=0.2 format=csv"])
def test_a_wrong_split_is_refused(words, capsys):
    assert export.main(["run=none", "format=folders", "out=out", *words.split()]) == 2
    assert "split" in capsys.readouterr().err


@pytest.mark.parametrize("at_first", ["no column", "empty cells"])
def test_groups_that_come_later_hold_for_the_earlier_images(at_first):
    survey = Survey(".")
    images = [survey.shoot(row % 2, f"p{row // 4}", is_labeled=row < 64) for row in range(80)]
    columns = {key: [x[key] for x in images] for key in ("path", "label", "burst", "feature")}
    columns["features"] = columns.pop("feature")
    np.savez("whole.npz", **columns)
    grouping = []
    if at_first == "empty cells":
        columns["burst"][8:] = [""] * 72
        grouping = ["data.group_column=burst"]
    np.savez("first.npz", **columns)
    assert run_command("data=features", "data.file=first.npz", *grouping, "hydra.run.dir=run") == 0

    Project.open("run").add("whole.npz", **({} if grouping else {"group_column": "burst"}))
    manifest = read_rows(Project.open("run").export("out", split=0.2) / "manifest.csv")
    train, val = ({x["burst"] for x in manifest if x["side"] == side} for side in ("train", "val"))
    assert val
    assert not train & val


def test_a_copy_that_was_cropped_stays_with_its_original():
    survey = Survey(".")
    originals = [survey.shoot(number % 3, f"own {number}") for number in range(30)]
    copies = [survey.shoot(x["kind"], is_labeled=False) for x in originals]
    for original, copy in zip(originals, copies, strict=True):
        scene = Image.fromarray(survey.random.integers(0, 256, (9, 9, 3), np.uint8))
        scene = scene.resize((100, 100), Image.Resampling.BICUBIC)
        left, top = survey.random.integers(0, 21, 2)
        scene.save(original["path"])
        scene.crop((left, top, left + 80, top + 80)).save(copy["path"])
    survey.save()
    sides = survey.split()
    # A copy's label is a guess, so it is left out where its original is for validation.
    pairs = {(sides[x["path"]], sides[y["path"]]) for x, y in zip(originals, copies, strict=True)}
    assert pairs == {("train", "train"), ("val", "")}


def test_bursts_that_only_the_file_names_show_stay_whole(capsys):
    survey = Survey(".")
    for burst in range(24):
        first = survey.shoot(burst % 3)
        for frame in range(3):
            image = survey.shoot(burst % 3) if frame else first
            image["feature"] = first["feature"] + survey.random.normal(0, 0.05, WIDTH)
            image["path"] = str(Path(image["path"]).rename(f"visit{burst}_{frame}.png").absolute())
    survey.shoot(0, "a", is_labeled=False)
    survey.shoot(1, "b", is_labeled=False)
    survey.save()
    sides = survey.split()
    by_burst = [{sides[x["path"]] for x in survey.images[3 * n : 3 * n + 3]} for n in range(24)]
    assert {frozenset(each) for each in by_burst} == {frozenset(["train"]), frozenset(["val"])}
    assert "The file names show 24 bursts" in capsys.readouterr().out
