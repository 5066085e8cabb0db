"""`answers=`: corrections in an edited copy of the table."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import read_rows
from PIL import Image
from reviewing import BLUE, labels_of, num_actions, save_table

from byop_lightning import export
from byop_lightning.cli import review
from byop_lightning.utils.errors import InputError


def test_a_corrected_table_gives_only_its_corrections_however_old_it_is(project):
    assert export.main(["run=run", "format=csv", "out=table.csv"]) == 0
    project.name(BLUE, "sky")
    rows = read_rows("table.csv")
    edits = {20: "=red <b>", 21: "junk", 22: "007", 23: "", 24: "cluster_001"}
    for row, label in edits.items():
        rows[row]["label"] = label
    rows[25]["source"] = "Confirmed"
    save_table("fixed.csv", rows[::-1], delimiter=";")
    assert review.main(["run=run", "answers=fixed.csv"]) == 0
    now = read_rows("run/dataset.csv")
    confirmed = {
        place: row["label"] for place, row in enumerate(now) if row["source"] == "confirmed"
    }
    assert confirmed == {20: "'=red <b>", 21: "(junk)", 22: "007", 24: "cluster_001", 25: "sky"}
    assert now[23]["label"] != "sky"


@pytest.mark.parametrize(
    ("second", "message"), [("gone.png", "Line 3 .* not of this run"), (None, "two labels")]
)
def test_a_table_with_a_bad_line_changes_nothing(squares, second, message, capsys):
    first = read_rows("run/assignments.csv")[0]["id"]
    save_table("t.csv", [{"id": first, "label": "a"}, {"id": second or first, "label": "b"}])
    assert review.main(["run=run", "answers=t.csv"]) == 2
    assert re.search(message, capsys.readouterr().err)
    assert num_actions() == 0


def test_guesses_are_not_taken_for_answers_when_a_column_is_lost(project, capsys):
    text = Path("run/dataset.csv").read_text(encoding="utf-8")
    for header, code in [("Written As", 0), ("other", 2)]:
        Path("t.csv").write_text(text.replace("written_as", header), encoding="utf-8")
        assert review.main(["run=run", "answers=t.csv"]) == code
    assert "written_as" in capsys.readouterr().err
    assert "confirmed" not in set(project.table()["source"])


def test_an_image_may_go_by_an_end_of_its_path_that_no_other_shares(project, squares):
    Path("week2").mkdir()
    names = ["blue_a20.png", "blue_a21.png"]
    for shade, name in enumerate(names):
        Image.new("RGB", (8, 8), (shade, 0, 255)).save(f"week2/{name}")
    np.savez("week2/features.npz", features=np.eye(24)[[0, 0]] + 0.1 * np.eye(24)[:2], path=names)
    project.add("week2/features.npz")
    Path("own.csv").write_text("id,label\nblue_a30.png,jay\nweek2\\blue_a20.png,tit")
    project.read_answers("own.csv")
    assert project.table().query("source == 'confirmed'")["label"].tolist() == ["jay", "tit"]
    assert labels_of(project)[str(squares / "blue_a30.png")] == "jay"
    assert labels_of(project)[str(Path("week2/blue_a20.png").absolute())] == "tit"
    Path("own.csv").write_text("id,label\nblue_a21.png,jay")
    with pytest.raises(InputError, match=r"Line 2 .* could be .* or .*week2"):
        project.read_answers("own.csv")
