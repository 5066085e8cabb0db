"""Each command imports only what its job needs."""

import subprocess
import sys

from helpers import folder_overrides


def imported_by(code):
    program = f"import sys\n{code}\nprint(*sys.modules)"
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return set(ended.stdout.splitlines()[-1].split())


def test_a_run_on_features_needs_no_torch_and_one_on_images_no_lightning(
    squares, photos, tiny_model
):
    loaded = imported_by(f"""
import numpy
from byop_lightning import ClassDiscovery
ClassDiscovery().fit(numpy.random.rand(30, 4))
assert not {{"hydra", "omegaconf"}} & set(sys.modules)

from byop_lightning.cli.main import main
assert main(["data=features", "data.file={squares}/features.npz"]) == 0
assert "torch" not in sys.modules
assert main({[*folder_overrides(photos), *tiny_model]}) == 0

import byop_lightning.embed
from byop_lightning import embed
assert "Turn images into" in embed.__doc__, "the command's file hides the function"
""")
    assert "torch" in loaded
    assert not {"lightning", "byop_lightning.training"} & loaded


def test_the_page_and_the_export_need_no_torch(squares):
    loaded = imported_by("""
from byop_lightning import Project, export
from byop_lightning.cli import review
from byop_lightning.review.server import make_app
from byop_lightning.review.session import Session

assert export.main(["run=run", "format=folders", "out=out"]) == 0
session = Session(Project.open("run"))
client = make_app(session, "key").test_client()
assert client.post("/key/api/do/name", json={"class_id": 3, "text": "sky"}).status_code == 200
assert client.get("/key/images/small/0").status_code == 200
session.close()
""")
    assert "flask" in loaded
    assert not {"torch", "lightning", "hydra"} & loaded
