import doctest
import importlib
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from framed import KINDS, framed
from helpers import ROOT, SHORT, read_metrics, read_rows, run_command
from PIL import ExifTags, Image
from processes import fork_command

import byop_lightning
from byop_lightning import export, predict
from byop_lightning.cli.main import main
from byop_lightning.config.composing import compose
from byop_lightning.config.overrides import ALL_GROUPS, options
from byop_lightning.config.settings import config_hash, flatten
from experiments import pages, splits


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]


def test_the_docs_own_method_trains_with_byop():
    page = (ROOT / "docs/extending.md").read_text()
    Path("my_method.py").write_text(block(page, "python"))
    Path("my_conf/experiment").mkdir(parents=True)
    Path("my_conf/experiment/one_layer.yaml").write_text(block(page, "yaml"))
    command = re.search(r"^python -m byop_lightning (.*)$", page, re.MULTILINE)[1].split()
    process = fork_command(*command, *SHORT, "hydra.run.dir=run")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    scores = read_metrics("run")
    assert scores["aware/base"] > 0.5
    assert scores["traditional/novel_nmi"] > 0.2


def test_the_docs_own_backbone_and_labeler_train():
    page = (ROOT / "docs/extending.md").read_text().partition("## A backbone and a labeler")[2]
    Path("my_networks.py").write_text(block(page, "python"))
    names = re.findall(r"as `(my_conf/.*?)`", page)
    for name, text in zip(names, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL), strict=True):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text)
    command = re.search(r"^python -m byop_lightning (.*)$", page, re.MULTILINE)[1].split()
    process = fork_command(*command, *SHORT, "epochs=20", "hydra.run.dir=run")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    scores = read_metrics("run")
    assert scores["aware/base"] > 0.5
    assert scores["traditional/novel_nmi"] > 0.2


def test_the_tutorial_runs_and_finds_the_five_digits():
    page = (ROOT / "docs/tutorial.md").read_text()
    names = {}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)
    labels = names["model"].labels_
    truth = names["truth"]
    assert {np.bincount(truth[labels == each]).argmax() for each in set(labels) - {-1}} == {
        *range(10)
    }
    for line in block(page, "sh").splitlines():
        _, _, module, *arguments = line.split()
        assert (predict.main if module.endswith("predict") else main)(arguments) == 0
    assert read_metrics("run")["traditional/novel_final"] > 0.8
    assert len(read_rows("new.csv")) == 100


def test_the_project_page_does_a_whole_job():
    names = {}
    page = (ROOT / "docs/project.md").read_text()
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert main(code.split()[3:]) == 0
    table = names["table"]
    is_right = table["label"] == table["id"].map(names["look_at"])
    assert is_right.groupby(table["batch"]).mean().min() > 0.9
    assert "6" in set(table["label"][table["batch"] == 2])
    assert names["result"].accuracy.value > 0.9
    exported = {folder.name: len(list(folder.iterdir())) for folder in Path("by class").iterdir()}
    assert exported == table["label"][table["label"] != "(junk)"].value_counts().to_dict()


def test_the_docs_own_prior_and_data_set_are_swept():
    page = (ROOT / "docs/benchmarks.md").read_text()
    Path("my_parts.py").write_text(block(page, "python"))
    names = re.findall(r"as `(my_conf/.*?)`", page)
    for name, text in zip(names, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL), strict=True):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text)
    for line in block(page, "sh").splitlines():
        _, _, module, *arguments = line.split()
        process = fork_command(*arguments, module=module)
        output = process.communicate()[0]
        assert process.returncode == 0, output
    rows = read_rows("runs/summary.csv")
    assert [(row["ir"], row["prior"]) for row in rows] == [
        (ir, prior) for ir in ("2", "10") for prior in ("estimated", "soft")
    ]
    assert all(float(row["aware/base mean"]) > 0.9 for row in rows)
    assert float(rows[-1]["prior/tv mean"]) < 0.3  # A uniform prior has 0.32.


def test_the_reference_has_every_export():
    page = (ROOT / "docs/api.md").read_text()
    assert sorted(re.findall(r"::: byop_lightning\.(\w+)", page)) == byop_lightning.__all__


def test_every_export_has_a_first_sentence_and_its_example_runs():
    runner = doctest.DocTestRunner()
    for name in byop_lightning.__all__:
        export = getattr(byop_lightning, name)
        assert export.__doc__.splitlines()[0].endswith("."), name
        for example in doctest.DocTestFinder(recurse=False).find(export):
            runner.run(example)
    assert runner.failures == 0
    assert runner.tries > 30


def test_the_settings_page_lists_real_keys_and_every_option():
    page = (ROOT / "docs/config.md").read_text()
    keys = {*ALL_GROUPS, *options("data"), "resume", "hydra.run.dir"}
    keys |= {*flatten(compose(["logger=wandb"])), *flatten(compose(["experiment=rs"]))}
    first_cells = re.findall(r"^\| (`.*?) \|", page, re.MULTILINE)
    assert set(re.findall(r"`(.*?)`", " ".join(first_cells))) <= keys
    for group in ALL_GROUPS:
        assert all(f"`{option}`" in page for option in options(group))


@pytest.mark.xdist_group("pages")
@pytest.mark.parametrize(
    "page", [x for x in pages.PAGES if "<!-- table" in x.read_text()], ids=lambda page: page.name
)
def test_a_pages_tables_are_those_of_the_recorded_runs(page):
    text = page.read_text(encoding="utf-8")
    assert pages.filled(text) == text, "Run make results."


@pytest.mark.xdist_group("pages")
def test_every_comparison_of_rules_is_its_own():
    commands = splits.commands()
    assert len({config_hash(compose(each.split())) for each in commands}) == len(commands)


@pytest.mark.parametrize("page", [*pages.PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(((?!http)[^)]*)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_page_on_next_week_does_a_whole_job(deep_model):
    random = np.random.default_rng(0)
    for burst in range(60):
        kind = list(KINDS)[burst % 4]
        week = 1 + (burst >= 40)
        folder = Path(f"week{week}", ["north", "south", "south"][burst % 3])
        folder.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[ExifTags.Base.Make] = "a camera"
        exif.get_ifd(ExifTags.IFD.Exif)[36867] = f"2026:03:{7 * week:02d} 12:00:00"
        for frame in range(2):
            image = Image.fromarray(framed(kind, random))
            image.save(folder / f"burst{burst}_{frame}_{kind}.jpg", exif=exif, quality=95)

    def kind_of(image):
        return Path(image).stem.rpartition("_")[2]

    def review():
        project = byop_lightning.Project.open("survey")
        for label in [x for x in project.counts()["label"] if x.startswith("cluster_")]:
            project.name(label, kind_of(project.members(label)[0]))
        project.answer({image: kind_of(image) for image in project.suggest(16)})

    page = (ROOT / "docs/next-week.md").read_text()
    for line in "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines():
        _, _, module, *arguments = shlex.split(line)
        if module == "byop_lightning":
            assert main([*arguments, f"model.name={deep_model}", "model.features=center_4"]) == 0
        elif module.endswith("review"):
            review()
        else:
            assert importlib.import_module(module).main(arguments) == 0

    assert np.mean([row["name"] == kind_of(row["id"]) for row in read_rows("week2.csv")]) > 0.8
    counts = Counter()
    for row in read_rows("counts.csv"):
        counts[row["folder"], row["week"]] += int(row["images"])
    assert counts == {
        ("north", "2026-03-02"): 28,
        ("south", "2026-03-02"): 52,
        ("north", "2026-03-09"): 12,
        ("south", "2026-03-09"): 28,
    }
    train, val = (
        {x.name.split("_")[0] for x in Path("dataset", s).glob("*/*")} for s in ("train", "val")
    )
    assert val
    assert not train & val
    assert set(Path("classifier/classes.txt").read_text().split()) >= set(KINDS)


def test_the_page_on_counts_does_its_job():
    kinds = np.arange(120) % 3
    features = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.1, (120, 8))
    np.savez("a.npz", features=features, site=["north", "south"] * 60, date=["2026-03-09"] * 120)
    assert run_command("data=features", "data.file=a.npz", "hydra.run.dir=survey") == 0
    page = (ROOT / "docs/counts.md").read_text()
    commands = re.findall(r"^python -m byop_lightning.export (.*)", page, re.MULTILINE)
    assert [export.main(command.split()) for command in commands] == [0] * 7
    assert Path("again.csv").read_bytes() == Path("reported.csv").read_bytes()
