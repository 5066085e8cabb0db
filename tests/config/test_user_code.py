"""Results of other code are never passed off as this code's."""

import shutil
import sys
from pathlib import Path

import pytest
from helpers import SHORT, plan_of, run_command

from byop_lightning.config.composing import compose
from byop_lightning.runner.stage_cache import StageCache
from byop_lightning.sweeps import sweep

FILES = {
    "lab/nets.py": "import byop_lightning as b\nfrom . import sizes\nclass Net(b.SmallConvNet): 0",
    "lab/sizes.py": "def width():\n    from far_helper import WIDTH\n    return WIDTH",
    "lab/unused.py": "",
    "far_helper.py": "import numpy\nWIDTH = 4",
}
OWN = [*SHORT, "backbone._target_=lab.nets.Net"]


@pytest.fixture(autouse=True)
def lab(in_empty_folder, monkeypatch):
    Path("lab").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    for name in ("lab", "lab.nets", "lab.sizes"):
        sys.modules.pop(name, None)


def edit(name, line="\nCHANGED = True"):
    Path(name).write_text(Path(name).read_text() + line)


def test_the_hash_follows_a_class_and_all_that_it_imports():
    assert "code" not in compose(SHORT)
    codes = [compose(OWN)["code"]]
    edit("lab/unused.py")
    edit("lab/nets.py", "\n# A comment.")
    assert compose(OWN)["code"] == codes[0]
    assert "lab" not in sys.modules
    for name in ("lab/nets.py", "lab/sizes.py", "far_helper.py"):
        edit(name)
        codes.append(compose(OWN)["code"])
    assert len(set(codes)) == 4


def test_an_edited_helper_gets_no_cached_pretraining_no_finished_job_and_no_resume(
    monkeypatch, capsys
):
    folders = []

    def run_here(due, *_):
        for each in due:
            folders.append(each.job.folder.path)
            sweep.launch(each.job)
        return []

    monkeypatch.setattr(sweep, "run_jobs", run_here)
    command = ["-m", *OWN, "epochs=1"]
    key = StageCache(plan_of(*OWN), "pretraining").path
    assert [run_command(*command), run_command(*command), len(folders)] == [0, 0, 1]
    edit("far_helper.py")
    assert StageCache(plan_of(*OWN), "pretraining").path != key
    assert run_command(*command) == 0
    assert len(set(folders)) == 2
    (folders[0] / "metrics.json").unlink()
    assert run_command(f"resume={folders[0]}", "trust=lab") == 2
    assert "code has changed" in capsys.readouterr().err


def test_a_sweep_names_a_job_that_other_code_of_ours_trained(digits_run, capsys):
    from byop_lightning.runner.folders import folder_for

    folder = folder_for(compose(SHORT), SHORT, Path("runs")).path
    shutil.copytree(digits_run, folder)
    for is_other in (False, True):
        assert run_command("-m", *SHORT, "hydra.sweep.dir=runs") == 0
        assert ("Other code" in capsys.readouterr().err) == is_other
        (folder / "environment.json").write_text('{"training_code": "0"}')
