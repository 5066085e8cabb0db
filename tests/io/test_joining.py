"""Features and labels as other tools write them, each label on its own row."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

from byop_lightning import InputError
from byop_lightning.io.readers import FeatureReader, TableReader

FEATURES = np.random.default_rng(0).integers(1, 100, (8, 6)).astype(np.int8)
NAMES = [f"im{row}.png" for row in range(8)]
LABELS = ["auk", "auk", "wren", "wren", "", "", "", ""]


def read_features(**files):
    return FeatureReader(**{key: Path(name) for key, name in files.items()}).read()


@pytest.mark.parametrize("column", ["image_path", "Bilddatei", "sample uuid"])
def test_two_files_are_joined_by_any_column_that_they_share(column):
    pd.DataFrame({column: NAMES, "embedding": list(FEATURES / 2)}).to_parquet("x.parquet")
    pd.DataFrame({column: NAMES, "label": LABELS})[::-1].to_csv("t.csv", index=False)
    listing = read_features(file="x.parquet", labels="t.csv")
    assert listing.labels == LABELS
    assert np.array_equal(listing.features, FEATURES / 2)


def test_files_that_both_name_their_rows_are_never_joined_by_position():
    pd.DataFrame({"image_path": NAMES, "embedding": list(FEATURES / 2)}).to_parquet("x.parquet")
    others = [f"other{row}.png" for row in range(8)]
    pd.DataFrame({"photo": others, "label": LABELS}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="other0"):
        read_features(file="x.parquet", labels="t.csv")


@pytest.mark.parametrize("others", [["lat"], ["lat", "lon"]])
@pytest.mark.parametrize("form", [np.asarray, str, lambda row: json.dumps(row.tolist())])
def test_the_embedding_is_taken_and_not_the_coordinates_beside_it(form, others):
    columns = {name: np.linspace(1, 2, 8) for name in others}
    pd.DataFrame(columns | {"embedding": list(map(form, FEATURES))}).to_parquet("x.parquet")
    assert np.array_equal(read_features(file="x.parquet").features, FEATURES)


@pytest.mark.parametrize("reader", [FeatureReader, TableReader])
def test_hugging_faces_parquet_gives_names_images_and_unlabelled_rows(reader):
    images = []
    for row, name in enumerate(NAMES):
        buffer = io.BytesIO()
        Image.new("L", (4, 4), row).save(buffer, "PNG")
        images.append({"bytes": buffer.getvalue(), "path": name})
    label = {"_type": "ClassLabel", "names": ["auk", "wren"]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label}}})}
    columns = {
        "image": images,
        "label": [0, 0, 1, 1, -1, -1, -1, -1],
        "embedding": list(FEATURES / 2),
    }
    parquet.write_table(pyarrow.table(columns, metadata=metadata), "x.parquet")
    listing = reader(file=Path("x.parquet")).read()
    shades = [Image.open(image).getpixel((0, 0)) for image in listing.images]
    assert [listing.labels[shades.index(row)] for row in range(8)] == LABELS
    assert [Path(listing.ids[shades.index(row)]).name for row in range(8)] == NAMES


def test_timelapses_folder_column_tells_two_cameras_files_apart():
    lines = ["File,RelativePath,DateTime,Species"]
    for shade, (camera, name, label) in enumerate(
        [("a", "1", "fox"), ("b", "1", "deer"), ("a", "2", ""), ("b", "2", "")]
    ):
        Path("site", camera).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(f"site/{camera}/{name}.png")
        lines.append(f"{name}.png,site\\{camera},2024-05-01 10:00,{label}")
    Path("t.csv").write_text("\n".join(lines))
    listing = TableReader(file=Path("t.csv")).read()
    pairs = zip(listing.images, listing.labels, strict=True)
    assert {image.parent.name: label for image, label in pairs if label} == {
        "a": "fox",
        "b": "deer",
    }


@pytest.mark.parametrize("file", ["x.npy", "x.npz"])
def test_a_label_table_with_only_a_header_is_refused(file):
    np.save("x.npy", FEATURES)
    np.savez("x.npz", features=FEATURES, id=NAMES)
    Path("t.csv").write_text("id,label\n")
    with pytest.raises(InputError, match=r"t\.csv"):
        read_features(file=file, labels="t.csv")


@pytest.mark.parametrize("width", [1, 2])
def test_coordinates_are_no_features(width):
    np.save("x.npy", FEATURES[:, :width])
    with pytest.raises(InputError, match="direction"):
        read_features(file="x.npy")
