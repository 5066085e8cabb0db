"""data=features."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ONE_OF_EACH_KIND, read_metrics, read_rows, run_command
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from byop_lightning import ClassDiscovery, FeatureDataModule, InputError, predict, predict_images

KINDS = np.repeat(["auk", "NA", "new", "newer"], [20, 20, 50, 30])
CENTERS = np.eye(12)[np.repeat(range(4), [20, 20, 50, 30])]
X = (CENTERS + np.random.default_rng(0).normal(0, 0.05, CENTERS.shape)).astype(np.float32)
IDS = [f"dir/im{row}.png" for row in range(120)]
LABELS = [*KINDS[:40].tolist(), *[None] * 80]
TABLE = pd.DataFrame({"id": IDS, "label": LABELS})
BRIEF = ["data=features", "pretrain_epochs=1", "epochs=4", "precision=float32", "hydra.run.dir=run"]


def save(name, content):
    if isinstance(content, pd.DataFrame):
        (content.to_parquet if name.endswith("parquet") else content.to_csv)(name, index=False)
    elif isinstance(content, dict):
        np.savez(name, **content)
    elif isinstance(content, np.ndarray):
        np.save(name, content)
    else:
        Path(name).write_text(content, encoding="utf-8")
    return name


NPY = ("x.npy", X)
NPZ = ("x.npz", {"features": X, "files": IDS, "classes": KINDS})
SHUFFLED = TABLE.sample(frac=1, random_state=0)


@pytest.mark.parametrize(
    ("features", "table"),
    [
        (NPY, ("t.csv", TABLE)),
        (NPY, ("t.csv", TABLE[["label"]])),
        (NPY, ("t.csv", "Label\n" + "\n".join(each or "" for each in LABELS) + "\n\n\n\n")),
        (NPY, ("t.csv", TABLE.fillna("-1").to_csv(sep=";"))),
        (NPY, ("t.csv", TABLE.assign(id=range(120))[:40][::-1])),
        (NPY, ("t.parquet", SHUFFLED.assign(row=SHUFFLED.index).astype({"label": "category"}))),
        (NPZ, ("t.csv", SHUFFLED.dropna())),
        (NPZ, ("t.csv", SHUFFLED.assign(id=SHUFFLED.id.str[4:-4]))),
        (NPZ, ("t.csv", SHUFFLED.assign(path="C:\\old\\" + SHUFFLED.id).drop(columns="id"))),
        (("x.npz", {"a": X.astype(float), "labels": [each or "" for each in LABELS]}), None),
        (("x.parquet", TABLE.assign(embedding=list(X), depth=1.5)), None),
        (("x.parquet", pd.DataFrame(X).add_prefix("f").assign(label=LABELS, year=2020)), None),
    ],
)
def test_every_layout_gives_the_same_data(features, table):
    data = FeatureDataModule(save(*features), table and save(*table))
    data.setup()
    assert np.array_equal(data.inputs, X)
    assert [data.base_names[each] if each >= 0 else None for each in data.labels] == LABELS
    assert (data.truth == -1).all()


def test_a_table_without_labels_says_so(capsys):
    table = save("t.csv", TABLE.rename(columns={"label": "site"}))
    assert run_command(*BRIEF, f"data.file={save(*NPY)}", f"data.labels={table}") == 0
    assert "t.csv has no column label" in capsys.readouterr().err


def test_whole_numbers_with_gaps_are_the_classes_of_the_truth():
    numbers = np.repeat([7, 8, 9], 40)
    labels = save("t.csv", pd.DataFrame({"label": np.where(np.arange(120) < 30, numbers, np.nan)}))
    catalog = FeatureDataModule(save(*NPY), labels, save("truth.npy", numbers)).listing
    assert (catalog.base_names, catalog.novel_names) == (["7"], ["8", "9"])


@pytest.mark.parametrize(
    ("features", "table", "message"),
    [
        (("x.npy", X[:, 0]), None, "needs a matrix"),
        (("x.npy", X.astype(object)), None, "holds Python objects"),
        (("x.npy", "1,2,3"), None, "is damaged"),
        (("x.parquet", pd.DataFrame({"v": [[1.0], [1.0, 2.0], [3.0]]})), None, "Row 1 .* has 2"),
        (("x.csv", "1,2,3"), None, "must be a .npy"),
        (("x.npz", {"train": X, "test": X}), None, "Name just one of them features"),
        (("x.npz", {"x": X * (np.arange(120) != 5)[:, None], "id": IDS}), None, r"5 \(dir/im5"),
        (("x.npz", {"x": X, "id": IDS[1:]}), None, "but 119 of id"),
        (NPY, ("t.csv", TABLE[:-1]), "has 119 rows, and the features have 120"),
        (NPY, ("t.csv", SHUFFLED.assign(id=SHUFFLED.index)), "may be row numbers"),
        (NPY, ("t.csv", TABLE.assign(id="same")), "are called 'same'"),
        (NPY, ("t.csv", TABLE.assign(label=KINDS)), "at least 2 unlabelled rows"),
        (NPZ, ("t.csv", "path,label\nim1.png,auk\nim999.png,auk"), "'im999.png', which fits 0"),
        (NPZ, ("t.csv", "path,label\nim999.png,auk"), "no name is in both"),
        (NPZ, ("t.csv", "id,label\nim1,auk\nim1.png,NA"), "two rows for"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(features, table, message):
    with pytest.raises(InputError, match=message):
        FeatureDataModule(save(*features), table and save(*table)).setup()


@pytest.mark.parametrize(
    ("setting", "message"), [("recipe=quick", "recipe=frozen"), ("export=links", "image files")]
)
def test_what_needs_images_is_refused_at_once(setting, message, capsys):
    assert run_command(*BRIEF, f"data.file={save(*NPY)}", setting) == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.parametrize("experiment", ONE_OF_EACH_KIND)
def test_every_experiment_runs_and_predicts(experiment):
    data = [f"data.file={save(*NPZ)}", f"data.labels={save('t.csv', TABLE)}", "data.truth=x.npz"]
    assert run_command(*BRIEF, *data, f"experiment={experiment}", "num_novel=2") == 0
    if not experiment.startswith("rs"):  # Ranks need more than a dozen entries.
        assert read_metrics("run")["traditional/novel_final"] > 0.75
    assert predict.main(["run=run", "images=x.npz", "out=new.csv"]) == 0
    rows = read_rows("run/assignments.csv")
    predicted = read_rows("new.csv")[40:]
    assert [row["id"] for row in rows] == IDS[40:]
    assert predicted == rows


def test_adaptive_gives_the_estimators_clusters_and_shows_and_exports_images(capsys):
    Path("pictures/dir").mkdir(parents=True)
    for name in IDS:
        Image.new("RGB", (4, 4)).save(f"pictures/{name}")
    data = [f"data.file={save(*NPZ)}", f"data.labels={save('t.csv', TABLE)}"]
    assert run_command(*BRIEF, *data, "data.images=pictures", "model.side=32") == 0
    assert "model.side has no effect" in capsys.readouterr().err
    clusters = [int(row["cluster"]) for row in read_rows("run/assignments.csv")]
    expected = ClassDiscovery(open_pool=False).fit(X, LABELS).closest_labels_[40:]
    assert adjusted_rand_score(clusters, expected) == 1
    assert "data:image/jpeg" in Path("run/report.html").read_text(encoding="utf-8")
    assert run_command("resume=run", "export=copies") == 0
    assert [len(list(each.iterdir())) for each in sorted(Path("run/clusters").iterdir())] == [
        50,
        30,
    ]

    assert [each.cluster for each in predict_images("run", pd.DataFrame(X[40:]))] == clusters
    for given, message in [(X[:, :5], "5 columns, and the run's had 12"), ("pictures", "Embed")]:
        with pytest.raises(InputError, match=message):
            predict_images("run", given)
