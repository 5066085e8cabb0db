"""We replace or delete only files that we made, and pass over nothing in silence."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, contents, folder_overrides, paint_photos, read_rows, run_command
from PIL import Image
from processes import fork_command

from byop_lightning import BenchmarkDataModule, FolderDataModule, InputError, dashboard, predict
from byop_lightning import summarize as summarize_command
from byop_lightning.utils.ownership import LEDGER, RUN_NAMES
from byop_lightning.utils.storage import RUN_MARKER

pytestmark = pytest.mark.xdist_group("nothing_lost")
BRIEF = ["num_novel=3", "epochs=2", "pretrain_epochs=0"]


def write(path, text="the user's"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def one_error(capsys):
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.fixture(scope="module")
def exported(tmp_path_factory, tiny_model):
    home = tmp_path_factory.mktemp("exported")
    arguments = [*folder_overrides(paint_photos(home / "photos")), *tiny_model, *BRIEF]
    assert run_command(*arguments, "export=copies", f"hydra.run.dir={home / 'run'}") == 0
    return home, arguments


@pytest.fixture
def arguments(exported):
    """The command behind a finished run with an export, of which `run` is a copy."""
    shutil.copytree(exported[0] / "run", "run")
    return [*exported[1], "hydra.run.dir=run"]


def exported_rows():
    return sorted(path.parent.name for path in Path("run/clusters").glob("*/*"))


def assigned_rows():
    return sorted(f"cluster_00{row['cluster']}" for row in read_rows("run/assignments.csv"))


@pytest.mark.parametrize("overwrite", ["true", "false"])
@pytest.mark.parametrize("name", RUN_NAMES)
def test_a_folder_with_a_file_in_the_way_is_refused_untouched(name, overwrite, capsys):
    write(f"mine/{name}")
    write("mine/.thesis.draft.docx")
    before = contents("mine")
    assert run_command(*SHORT, "hydra.run.dir=mine", f"overwrite={overwrite}") == 2
    assert f"{name} is in the way" in one_error(capsys)
    assert contents("mine") == before


def test_other_files_in_a_runs_folder_stay():
    for name in (".thesis.draft.docx", ".20240101.draft.txt", "checkpoints/.a.draft", "log.txt"):
        write(f"mine/{name}")
    before = contents("mine")
    assert run_command(*SHORT, "ir=100", "hydra.run.dir=mine") == 2
    assert contents("mine") == before
    write("mine/.byop-draft-0123abcd.csv")
    assert run_command(*SHORT, "epochs=1", "hydra.run.dir=mine") == 0
    assert contents("mine").items() >= before.items()
    assert not list(Path("mine").glob(".byop-draft*"))


@pytest.mark.parametrize("place", ["unlabeled/more", "unlabeled", "labeled/Vögel 鳥"])
def test_a_run_folder_among_the_images_is_refused(place, photos, capsys):
    before = contents(photos)
    assert run_command(*folder_overrides(photos), f"hydra.run.dir={photos / place}") == 2
    assert "holds images of data." in one_error(capsys)
    assert contents(photos) == before


def test_all_that_is_passed_over_is_counted(photos, tiny_model, capsys):
    pool = photos / "unlabeled"
    (pool / "more" / RUN_MARKER).touch()
    shutil.copytree(pool / "blue", pool / "more" / "clusters")
    shutil.copytree(pool / "blue", pool / ".thumbnails")
    shutil.copy(pool / "blue" / "0.png", pool / ".hidden.png")
    (pool / "twice").symlink_to(pool / "blue")
    write(pool / "notes.txt")
    write(photos / "labeled" / "<b>.txt")
    assert len(FolderDataModule(pool).catalog().unlabeled.ids) == 58
    assert run_command(*folder_overrides(photos), *tiny_model, *BRIEF, "hydra.run.dir=run") == 0
    said = capsys.readouterr().out
    report = Path("run/report.html").read_text()
    for words in (
        "1 file (hidden",
        "1 folder (hidden",
        "2 files (not in an image format",
        "1 folder (written by a run)",
        "1 folder (already read",
    ):
        assert f"Passed over {words}" in said
        assert f"Passed over {words}" in report
    assert "&lt;b&gt;.txt" in report
    assert predict.main(["run=run", f"images={pool}", "out=out.csv"]) == 0
    assert "Passed over 1 folder (hidden" in capsys.readouterr().out


@pytest.mark.parametrize(
    "out",
    [
        "run/checkpoints/last.ckpt",
        "run/assignments.csv",
        "run/skipped.csv",
        "link/prior.csv",
        "other/history.csv",
        "run/clusters/cluster_000/0.png",
        "thesis.docx",
    ],
)
def test_predict_replaces_no_file_of_a_run_and_nothing_but_a_table(out, arguments, exported):
    write("thesis.docx")
    shutil.copytree("run", "other")
    Path("link").symlink_to("run")
    before = contents(".")
    images = exported[0] / "photos"
    assert predict.main(["run=run", f"images={images}", f"out={out}", "overwrite=true"]) == 2
    assert contents(".") == before


def test_predict_replaces_a_table_on_request(arguments, exported):
    write("run/new.csv")
    images = exported[0] / "photos" / "labeled"
    assert predict.main(["run=run", f"images={images}", "out=run/new.csv", "overwrite=true"]) == 0
    assert len(read_rows("run/new.csv")) == 14


def test_overwriting_leaves_one_current_export(arguments):
    write("run/clusters/.DS_Store")
    assert run_command(*arguments, "num_novel=2", "overwrite=true", "export=copies") == 0
    assert [path.name for path in Path("run").glob("*clusters*")] == ["clusters"]
    assert exported_rows() == assigned_rows()
    assert len(set(exported_rows())) == 2
    assert run_command(*arguments, "overwrite=true") == 0
    assert not list(Path("run").glob("*clusters*"))


@pytest.mark.parametrize("change", ["add", "move", "forget"])
def test_an_export_that_may_hold_work_is_set_aside(change, arguments, capsys):
    if change == "add":
        write("run/clusters/cluster_000/notes.txt")
    elif change == "move":
        Path("run/clusters/cluster_000").rename("run/clusters/herons")
    else:
        Path("run", LEDGER).unlink()
    before = list(contents("run/clusters").values())
    assert run_command("resume=run", "export=links") == 0
    assert "clusters-edited" in capsys.readouterr().err
    assert list(contents("run/clusters-edited").values()) == before
    assert exported_rows() == assigned_rows()
    assert all(path.is_symlink() for path in Path("run/clusters").glob("*/*"))


def test_a_finished_benchmark_exports_on_resume(digits_run, capsys):
    shutil.copytree(digits_run, "run")
    assert run_command("resume=run", "export=copies") == 0
    assert exported_rows() == assigned_rows()
    pool = BenchmarkDataModule("digits", head_size=30).catalog().unlabeled
    saved = Image.open(next(Path("run/clusters").glob(f"*/{pool.ids[7]}.png")))
    assert np.array_equal(saved, pool.images[7][..., 0])
    assert run_command("resume=run", "export=zip") == run_command("resume=run", "epochs=3") == 2


@pytest.mark.parametrize("setting", ["data.labeled=run/clusters", "pretrained=run"])
def test_a_run_does_not_replace_its_own_input(setting, arguments, capsys):
    before = contents("run")
    assert run_command(*arguments, setting, "overwrite=true") == 2
    assert "would replace" in one_error(capsys)
    assert contents("run") == before


def test_links_are_tried_before_training(monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.EPERM, "A required privilege is not held")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    assert run_command(*SHORT, "export=links") == 2
    assert "Use export=copies" in one_error(capsys)
    assert not list(Path().iterdir())


def test_a_history_that_is_open_elsewhere_ends_no_run(monkeypatch, capsys):
    replace = Path.replace

    def like_windows(draft, target):
        if target.name == "history.csv":
            raise PermissionError(errno.EACCES, "The file is in use")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", like_windows)
    assert run_command(*SHORT, "hydra.run.dir=run") == 0
    (spare,) = Path("run").glob("history-*.csv")
    assert spare.name in capsys.readouterr().err
    assert len(read_rows(spare)) == 10


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs a list of open files")
def test_the_lock_is_closed_before_its_folder_is_removed(monkeypatch):
    rmdir = Path.rmdir
    open_then = []

    def look_and_remove(folder):
        open_then.append([os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()])
        rmdir(folder)

    monkeypatch.setattr(Path, "rmdir", look_and_remove)
    assert run_command(*SHORT, "ir=100", "hydra.run.dir=run") == 2
    assert not [path for path in open_then[0] if str(Path("run").resolve()) in path]


def test_summarize_replaces_only_its_own_files(digits_run, capsys):
    shutil.copytree(digits_run, "runs/one")
    write("runs/summary_ir.png")
    write("mine/summary.md")
    assert summarize_command.main(["runs=runs", "out=mine"]) == 2
    assert list(Path("mine").iterdir()) == [Path("mine/summary.md")]
    for _ in range(2):
        assert summarize_command.main(["runs=runs"]) == 0
    assert Path("runs/summary_ir.png").exists()
    Path("runs/summary_ir.png").unlink()
    Path("runs", LEDGER).unlink()
    assert summarize_command.main(["runs=runs"]) == 0
    write("runs/summary.md", Path("runs/summary.md").read_text() + "My notes")
    assert summarize_command.main(["runs=runs"]) == 2
    assert "summary.md is in the way" in capsys.readouterr().err


def test_the_dashboard_replaces_only_a_layout():
    write("mine.json")
    codes = [dashboard.main(["entity=a", f"out={name}.json"]) for name in ("mine", "new", "new")]
    assert codes == [2, 0, 0]


def test_a_download_replaces_none_of_the_users_files(tmp_path):
    write("cifar-10-batches-py/data_batch_1")
    before = contents(".")
    with pytest.raises(InputError, match="not the whole official release"):
        BenchmarkDataModule("cifar10", root=tmp_path).setup()
    assert contents(".") == before


def test_a_disk_that_fills_while_embedding_is_named(photos, tiny_model):
    # The limit leaves room for the config and an empty cache, but not for the features.
    Path("limited.py").write_text(
        "import resource, sys; from byop_lightning.cli.main import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (13000, 13000)); sys.exit(main(sys.argv[1:]))"
    )
    arguments = [*folder_overrides(photos), *tiny_model, "cache_dir=cache"]
    process = fork_command(*arguments, module="limited")
    output = process.communicate()[0]
    assert process.returncode == 1
    assert "Traceback" not in output
    assert str(next(Path("cache").resolve().glob("features/*.sqlite"))) in output


def test_damaged_decoded_images_are_decoded_again(photos, tmp_path):
    for split in ("train", "test"):
        for name in "abcdefghij":
            shutil.copytree(photos / "labeled" / "Vögel 鳥", f"cifar10/{split}/{name}")

    def pixels():
        data = BenchmarkDataModule("cifar10", 1, 6, root=tmp_path, cache_dir="cache")
        return data.catalog().unlabeled.images

    expected = pixels()
    for number, file in enumerate(Path("cache/decoded").glob("*.npy")):
        file.write_bytes(file.read_bytes()[: 50 * number])
    assert np.array_equal(pixels(), expected)
