"""Label tables and truth tables, as other tools write them."""

import shutil
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from PIL import Image

from byop_lightning import FolderDataModule, InputError, TableDataModule
from byop_lightning.config.composing import compose

LABELS = {"k0": "ant", "k1": "bee", "k2": "ant"}


def draw(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), len(list(Path().rglob("*.*"))) * 9).save(name, "PNG")


@pytest.fixture(autouse=True)
def images(in_empty_folder):
    draw("train/k0.jpg", "train/k1.JPG", "train/k2.jpg", "pool/u0.jpg", "pool/u1.jpg")


def as_labels(file="t.csv", **settings):
    found = TableDataModule(file, **{"unlabeled": "pool"} | settings).listing
    pairs = zip(found.labeled.images, found.labeled.classes, strict=True)
    return {path.stem: found.base_names[label] for path, label in pairs if path.is_file()}


def as_truth(file="t.csv", **settings):
    found = FolderDataModule("train", truth=file, **settings).listing
    pairs = zip(found.unlabeled.images, found.unlabeled.classes, strict=True)
    return {path.stem: found.novel_names[label] for path, label in pairs if label >= 0}


def write(head, row, tail="", encoding="utf-8"):
    """In `row`, n is the number, k the stem, c the class, and a and b say whether it is which."""
    lines = [
        row.format(n=n, k=k, c=c, a=int(c == "ant"), b=int(c == "bee"))
        for n, (k, c) in enumerate(LABELS.items())
    ]
    Path("t.csv").write_bytes((head + "\n".join(lines) + tail).encode(encoding))


LAYOUTS = {
    "ours": ("path,label\n", "train/{k}.jpg,{c}"),
    "Excel": ("\ufeffsep=;\r\nPath;LABEL;;\r\n", "train\\{k}.jpg;{c};;\r"),
    "title": ("My photos, 2024\n\nlabel\tnote\tpath\n", "{c}\ta, b\t{k}.jpg\n\t\t"),
    "spaces": (" path , label ,,\n", ' {k}.jpg , "{c}" ,,'),
    "Hugging Face": ("file_name,label\n", "train/{k}.jpg,{c}"),
    "Kaggle": ("image_id,label\n", "{k}.jpg,{c}"),
    "Kaggle, stems": ("id,breed\n", "{k},{c}"),
    "numbered": ("id,filename,label\n", "{n},{k}.jpg,{c}"),
    "Label Studio": ("id,image,choice\n", "{n},/data/upload/1/0a1b2c3d-{k}.jpg,{c}"),
    "Label Studio, local": (
        "annotator,choice,image\n",
        "1,{c},/data/local-files/?d=train%2F{k}.jpg",
    ),
    "EcoTaxa": (
        "img_file_name\tobject_id\tobject_annotation_category\tobject_area\n[t]\t[t]\t[t]\t[f]\n",
        "{k}.jpg\t{k}\t{c}\t{n}",
    ),
    "another machine": ("path,label\n", "C:\\Users\\kim\\train\\{k}.jpg,{c}"),
    "another folder": ("path,label\n", "/home/kim/photos/{k}.jpg,{c}"),
    "URLs": ("url,label\n", "https://example.org/{k}.jpg?size=large,{c}"),
    "no header": ("", "{k}.jpg,{c}"),
    "no header, stems": ("", "{k},{c}"),
    "no header, label first": ("", "{c};train/{k}.jpg"),
    "Caffe": ("", "train/{k}.jpg {c}"),
    "one-hot": ("filename,ant,bee\n", "{k}.jpg,{a},{b}"),
    "Roboflow": ("filename, Unlabeled, ant, bee\n", "{k}.jpg, 0, {a}, {b}"),
    "ISIC": ("image,ant,bee\n", "{k},{a}.0,{b}.0"),
    "pandas": (",fname,kind\n", "{n},{k}.jpg,{c}"),
    "R": ('"file" , "species"\n', '"{n}","{k}.jpg","{c}"'),
    "FiftyOne": ("filepath,tags,ground_truth,label\n", "/x/train/{k}.jpg,,,{c}"),
    "fastai": ("name,labels,is_valid\n", "{k}.jpg,{c},False"),
    "German": ("Bild;Art\n", "{k}.jpg;{c}"),
    "line break": ("path,label,note\n", '{k}.jpg,{c},"seen twice,\nat dusk"'),
    "fence": ("```csv\npath,label\n", "{k}.jpg,{c}", "\n```\n"),
    "Markdown": ("| File | Class |\n|:---|---|\n", "| {k}.jpg | {c} |"),
    "a missing file first": ("Bild,Art\ngone.jpg,bee\n", "{k}.jpg,{c}"),
}


@pytest.mark.parametrize("read", [as_labels, as_truth])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_needs_no_setting(layout, read):
    write(*LAYOUTS[layout])
    assert read() == LABELS


@pytest.mark.parametrize("read", [as_labels, as_truth])
@pytest.mark.parametrize(
    ("head", "row", "message", "settings"),
    [
        ("file,site,Art (de)\n", "{k}.jpg,x,{c}", "file, site, Art", {"label_column": "art (de)"}),
        ("", "TRAIN,gs://b/{k}.jpg,{c}", "1, 2, 3. Add .*label_column", {"label_column": 3}),
        ("path,label,label\n", "{k},x,{c}", "label and label", {"label_column": 3}),
        ("file,species,taxon\n", "{k},{c},x", "species and taxon", {"label_column": "species"}),
        (
            "file,ant,bee,day\n",
            "{k},{a},{b},1",
            "Line 2 .* ant and day",
            {"label_column": "ant,bee"},
        ),
        ("path,label,é\n", "{k},{c},é", "data.encoding=", {"encoding": "cp1252"}),
        ("path\tlabel\n", "{k}\t{c}", "data.encoding=", {"encoding": "utf-16"}),
    ],
)
def test_a_refusal_names_the_setting_that_cures_it(head, row, message, settings, read):
    write(head, row, encoding=settings.get("encoding", "utf-8"))
    with pytest.raises(InputError, match=message):
        read()
    assert read(**settings) == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("id,file,size\n1,k0.jpg,1.5\n", "id, file, size. Add .*label_column"),
        ("path,label\nk0,b.jpg,ant\n", "Line 2 .* more cells"),
        ('path,label\nk0.jpg,"ant\nk1.jpg,\n', "Line 2 .* quote"),
        ('path,label,note\nk0.jpg,ant,"a\nk1.jpg,bee,"b\n', "Line 2 .* quote"),
        ("path,label\nk0.jpg,ant\n./train/k0.jpg,bee\n", "Line 3 .* again"),
        ("path,label\nk0.jpg,ant\n,bee\n", "Line 3 .* no path"),
        ("path,label\ngone.png,\n", "None of the files .* data.images"),
        ("path,label\ncam1/k0.jpg,ant\ncam2/k0.jpg,ant\n", "Lines 2 and 3"),
    ],
)
def test_a_faulty_table_is_named(text, message):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        as_labels()


def test_a_column_that_no_table_has_is_refused():
    write(*LAYOUTS["ours"])
    with pytest.raises(InputError, match=r"no column kind. Its columns are path, label"):
        as_labels(label_column="kind")
    Path("truth.csv").write_text("file,site,kind\nu0.jpg,x,moth\n")
    assert as_labels(label_column="kind", truth="truth.csv") == LABELS


@pytest.mark.parametrize("read", [as_labels, as_truth])
def test_the_path_column_is_the_one_that_names_files(read):
    shutil.rmtree("train")
    draw("train/1.jpg", "train/2.jpg", "train/3.jpg")
    Path("t.csv").write_text("id,file_name,label\n0,1.jpg,a\n1,2.jpg,b\n2,3.jpg,c\n")
    assert read() == {"1": "a", "2": "b", "3": "c"}
    Path("t.csv").write_text(",id,label\n0,1,3\n1,2,1\n2,3,2\n")
    assert read() == {"1": "3", "2": "1", "3": "2"}
    Path("t.csv").write_text("id,photo,label\n0,1,a\n1,2,b\n2,3,c\n")
    with pytest.raises(InputError, match="different files in photo and id"):
        read()
    assert read(path_column="photo") == {"1": "a", "2": "b", "3": "c"}


def test_a_name_that_two_images_have_needs_its_folder():
    draw("other/k0.jpg")
    write("file,label\n", "{k}.jpg,{c}")
    with pytest.raises(InputError, match=r"Line 2 .* fits 2 images.*data\.images"):
        as_labels()
    assert as_labels(images="train") == LABELS
    write("file,folder,label\n", "{k}.jpg,train,{c}")
    assert as_labels() == as_labels(path_column="folder,file") == LABELS


@pytest.mark.parametrize("start", ["", "/mnt/old/"])
def test_a_missing_file_takes_no_other_folders_image(start):
    Path("t.csv").write_text(f"path,label\n{start}train/k0.jpg,ant\n{start}cam2/k2.jpg,bee\n")
    assert as_labels() == as_truth() == {"k0": "ant"}


def test_labels_stay_as_typed_but_for_look_alikes():
    text = 'path,label\nk0,NA\nk1,007\nk2,"two\nlines"\nu0,grey\xa0he\u0301ron\n'
    Path("t.csv").write_text(text, "utf-8")
    assert list(as_labels().values()) == ["grey h\xe9ron", "NA", "007", "two\nlines"]


@pytest.mark.parametrize("read", [as_labels, as_truth])
@pytest.mark.parametrize("file", ["t.xlsx", "t.parquet"])
def test_typed_cells_read_as_a_person_sees_them(file, read):
    frame = pd.DataFrame({"image_id": [*LABELS], "label": [7, None, 8], "size": [0.5, 1, 2]})
    if file == "t.xlsx":
        frame.to_excel(file, startrow=2, startcol=1)
    else:
        frame.assign(vector=[[1.0]] * 3, image=[{"bytes": b"\xff", "n": 1}] * 3).to_parquet(file)
    assert read(file) == {"k0": "7", "k2": "8"}
    Path(file).write_bytes(Path(file).read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        read(file)


def test_a_workbook_with_notes_and_merged_labels(caplog):
    book = openpyxl.Workbook()
    book.active.append(["Counted in May", "by the lake"])
    sheet = book.create_sheet("Labels")
    for row in [["file", "class"], ["k0.jpg", "ant"], ["k2.jpg"], ["k1.jpg", "bee"]]:
        sheet.append(row)
    sheet.merge_cells("B2:B3")
    book.save("t.xlsx")
    assert as_labels("t.xlsx") == LABELS
    assert "passed over Sheet" in caplog.text


def test_a_columns_name_needs_no_quotes():
    config = compose(["data=table", "data.label_column=Art (Länge, mm)", "data.path_column=2"])
    assert (config["data"]["label_column"], config["data"]["path_column"]) == (
        "Art (Länge, mm)",
        "2",
    )
