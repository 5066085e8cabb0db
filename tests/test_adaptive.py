import numpy as np
import pytest
import torch
from helpers import folder_overrides, plan_of, read_rows, run_command, train
from sklearn.metrics import adjusted_rand_score

from byop_lightning import SinkhornPseudoLabeler
from byop_lightning.clustering import partition as partitioning
from byop_lightning.clustering.count import estimate_count
from byop_lightning.clustering.cuts import merges
from byop_lightning.clustering.graph import neighbor_graph
from byop_lightning.clustering.known import find_known
from byop_lightning.clustering.partition import partition
from byop_lightning.clustering.whitening import fit_whitening
from byop_lightning.functional import neighbors
from byop_lightning.functional.matching import total_variation
from byop_lightning.functional.neighbors import centered, nearest_neighbors
from byop_lightning.methods.published_labelers import ParametricTailLabeler, RelaxedLabeler
from byop_lightning.training.feature_priors import _renumbered

SIZES = [[60] * 6, [400, 150, 60, 30, 20, 15], [200, 200, 200, 25, 25, 25]]


def blobs(sizes, noise=0.15):
    random, classes = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    features = np.eye(32)[classes] + random.normal(0, noise, (len(classes), 32))
    return centered(features.astype(np.float32)), classes


@pytest.mark.parametrize("sizes", SIZES)
def test_one_setting_finds_the_classes(sizes):
    points, classes = blobs(sizes)
    assert adjusted_rand_score(classes, partition(points, 6, seed=0)) > 0.97


@pytest.mark.parametrize("sizes", [[80, 30], [60] * 4, [400, 150, 60, 30, 25, 25], [90, 30] * 5])
def test_the_count_is_right_and_its_range_is_narrow(sizes):
    count = estimate_count(blobs(sizes)[0], seed=0)
    assert len(sizes) - 1 <= count.low <= count.best == len(sizes) <= count.high <= len(sizes) + 1


def test_neighbours_are_exact_across_blocks(monkeypatch):
    points = neighbors.centered(np.random.default_rng(0).normal(size=(103, 7)))
    monkeypatch.setattr(neighbors, "BLOCK_ENTRIES", 1030)
    by_similarity = np.argsort(-points @ points.T, axis=1)
    assert np.array_equal(nearest_neighbors(points, 5), by_similarity[:, 1:6])


def test_a_large_pool_is_cut_on_a_sample(monkeypatch):
    points, classes = blobs([900, 400, 200])
    monkeypatch.setattr(partitioning, "SAMPLE_LIMIT", 400)
    assert adjusted_rand_score(classes, partition(points, 3, seed=0)) > 0.97


@pytest.mark.parametrize("sizes", [[1, 1], [3, 3], [4, 3], [25, 15]])
def test_a_tiny_pool_of_two_kinds_is_parted(sizes):
    points, classes = blobs(sizes)
    assert adjusted_rand_score(classes, partition(points, 2, seed=0)) == 1


@pytest.mark.parametrize("size", [2, 7, 40])
def test_copies_of_one_image_are_one_class(size):
    assert estimate_count(np.full((size, 4), 0.5, np.float32), seed=0)[:3] == (1, 1, 1)


def test_each_merge_is_the_best_of_all_pairs():
    graph, parts = neighbor_graph(blobs([30, 20, 10])[0], 12), np.arange(60) // 9
    dense = graph.toarray() / graph.sum()

    def quality(clusters):
        shares = np.array([dense[clusters == each].sum() for each in set(clusters)])
        return -(shares * np.log(shares)).sum() - 10 * dense[clusters[:, None] != clusters].sum()

    best = quality(parts)
    for cut in merges(graph, parts, penalty=10):
        clusters = cut.owners[parts]
        assert (cut.quality(10), quality(clusters)) == pytest.approx((best, best), abs=1e-5)
        joined = [np.where(clusters == a, b, clusters) for a in set(clusters) for b in range(a)]
        best = max(map(quality, joined), default=None)


def test_whitening_removes_what_varies_within_known_classes():
    random = np.random.default_rng(0)
    classes = np.repeat(range(4), 60)
    features = np.eye(64)[classes] + random.normal(0, 0.02, (240, 64))
    features[:, -1] += random.choice([-2, 2], 240)
    for num_known, is_found in [(2, True), (0, False)]:
        labels = np.where(classes < num_known, classes, -1)
        points = centered(features[120:] @ fit_whitening(features, labels))
        same = classes[120:][nearest_neighbors(points, 50)] == classes[120:, None]
        assert (same.mean() > 0.95) == is_found


def test_known_images_are_found_in_the_pool():
    points, classes = blobs([120, 40, 100, 30])
    labels = np.where((classes < 2) & (np.arange(len(classes)) % 2 == 0), classes, -1)
    assert (find_known(points, labels) == np.where(classes < 2, classes, -1)).mean() > 0.98


def test_a_refresh_keeps_the_numbers_that_the_heads_have_learnt():
    earlier = np.array([2, 2, 0, 0, 1, 1])
    assert _renumbered(np.array([0, 0, 1, 1, 1, 2]), earlier, 3).tolist() == [2, 2, 0, 0, 0, 1]


@pytest.mark.parametrize(("sizes", "ratios"), [([90, 30, 10], (4, 12)), ([40, 40, 40], (1, 1.5))])
def test_the_parametric_tail_follows_the_logits(sizes, ratios):
    torch.manual_seed(0)
    labeler = ParametricTailLabeler(3, epsilon=0.05, iterations=20, buffer_size=130)
    logits = torch.eye(3)[np.repeat(range(3), sizes)] * 0.3 + 0.03 * torch.randn(sum(sizes), 3)
    for _ in range(90):
        labeler(logits)
    first, second, third = labeler.prior.tolist()
    assert ratios[0] <= first / third <= ratios[1]
    assert first / second == pytest.approx(second / third, rel=1e-4)


def test_the_relaxed_marginal_assigns_its_share_and_prefers_sure_rows():
    logits = (
        torch.eye(3)[[0] * 20 + [1] * 6 + [2] * 4] * torch.tensor([0.4, 0.02]).repeat(15)[:, None]
    )
    labeler = RelaxedLabeler(3, iterations=500)
    weights = labeler(logits).sum(dim=-1)
    assert float(weights.mean()) == pytest.approx(0.1 + 0.9 * np.exp(-5), abs=0.002)
    assert weights[0::2].min() > weights[1::2].max()
    labeler.progress.fill_(1)
    sizes = labeler(logits).sum(dim=0)
    assert float(sizes.sum()) == pytest.approx(30, abs=0.01)
    assert 11 < sizes[0] < 20


@pytest.mark.parametrize(
    ("rule", "labeler", "noise", "most_error"),
    [
        ("labeler=parametric", ParametricTailLabeler, 0.15, 0.3),
        ("labeler=relaxed", RelaxedLabeler, 0.15, 0.3),
        ("prior=kmeans", SinkhornPseudoLabeler, 0.01, 0.01),
    ],
)
def test_a_published_rule_is_one_override_and_finds_a_tail(rule, labeler, noise, most_error):
    """A uniform prior would be off by 0.36."""
    np.save("x.npy", blobs([180, 60, 20], noise)[0])
    data = ["data=features", "data.file=x.npy", "num_novel=3", "precision=float32"]
    found = train(plan_of(*data, "experiment=uno", "epochs=10", rule)).objective.labeler
    assert type(found) is labeler
    assert total_variation(found.prior.numpy(), np.array([180, 60, 20])) < most_error


def test_two_paths_are_the_whole_command_and_an_open_pool_names_known_images(photos, tiny_model):
    for number in range(4):
        (photos / f"labeled/=red <b>/{number}.png").rename(photos / f"unlabeled/red{number}.png")
    arguments = [*folder_overrides(photos), *tiny_model, "epochs=8", "open_pool=true"]
    assert run_command(*arguments, "hydra.run.dir=run") == 0
    found = {
        (
            row["id"].split("unlabeled")[-1][1:].rstrip("0123456789.png"),
            row["cluster"],
            row["known_class"],
        )
        for row in read_rows("run/assignments.csv")
    }
    assert found == {
        ("blue/", "0", ""),
        ("more/yellow/", "1", ""),
        ("more/dark/", "2", ""),
        ("red", "", "'=red <b>"),
    }
    assert len(read_rows("run/prior.csv")) == 3
    assert "The estimate is 3" in (photos.parent / "run/report.html").read_text()
