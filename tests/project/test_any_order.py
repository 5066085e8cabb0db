"""Whatever befalls a project, it equals a twin that took only the steps that stand."""

from experiments.twins import walk


def test_a_project_equals_its_twin_after_every_step(tmp_path):
    counts = walk(tmp_path, num_walks=4, length=25, seed=0)
    assert all(counts[each] for each in ("undo", "redo", "reopen", "failure", "kill", "add"))
