"""The rule of `ClassDiscovery`, on made-up pools whose right answer is plain."""

import numpy as np
import pytest
from blobs import blobs, first_labels
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from byop_lightning import ClassDiscovery
from byop_lightning.clustering.ridge import stratified_sample


@pytest.mark.parametrize(
    "sizes",
    [
        [60],
        [2000],
        [80, 30],
        [60] * 6,
        [400, 150, 60, 30, 20, 15],
        [90, 30] * 5,
        [5000, 3000, 1700, 100, 100, 100],
        [21_000, 12],
    ],
)
def test_one_setting_finds_the_classes_and_their_count(sizes):
    features, classes = blobs(sizes, width=24)
    model = ClassDiscovery().fit(features)
    assert model.num_novel_ == model.count_.best == len(sizes)
    assert len(sizes) - 1 <= model.count_.low <= model.count_.high <= len(sizes) + 1
    assert adjusted_rand_score(classes, model.closest_labels_) > 0.99
    assert np.median(model.confidence_) > 0.8


@pytest.mark.parametrize("sizes", [[1, 1], [3, 3], [4, 3], [25, 15]])
def test_a_tiny_pool_of_two_kinds_is_parted(sizes):
    features, classes = blobs(sizes)
    assert adjusted_rand_score(classes, ClassDiscovery(2).fit(features).closest_labels_) == 1


@pytest.mark.parametrize("count", [1, 7, 100, 150])
def test_a_given_count_is_the_number_of_clusters(count):
    labels = ClassDiscovery(count).fit_predict(blobs([8] * 100)[0])
    assert len(set(labels) - {-1}) == count


def test_finer_clusters_lie_within_coarser_ones():
    features = blobs([30] * 20, noise=0.2)[0]
    coarse, usual, fine = (ClassDiscovery(granularity=g).fit(features) for g in (0.5, 1, 1.5))
    assert (coarse.num_novel_, usual.num_novel_, fine.num_novel_) == (10, 20, 30)
    assert len(set(zip(fine.closest_labels_, coarse.closest_labels_, strict=True))) == 30


@pytest.mark.parametrize("size", [2, 7, 40])
@pytest.mark.parametrize("count", ["auto", 2])
def test_copies_of_one_image_are_one_class(size, count):
    model = ClassDiscovery(count).fit(np.full((size, 4), 0.5))
    assert (model.num_novel_, model.prior_.tolist()) == (1, [1])
    assert model.labels_.tolist() == [0] * size
    assert model.confidence_.min() > 0.99


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_copies_and_burst_shots_count_once(jitter):
    features, classes = blobs([40, 40, 40])
    copied = np.repeat([0, 1, 40, 41, 80, 81], 25)
    copies = features[copied] + np.random.default_rng(1).normal(0, jitter, (150, 48))
    model = ClassDiscovery().fit(np.r_[features, copies])
    assert model.num_novel_ == 3
    assert adjusted_rand_score(np.r_[classes, classes[copied]], model.labels_) == 1
    assert model.originals_.tolist() == [*range(120), *copied]


def test_a_dozen_labels_find_a_class_of_any_size():
    features, classes = blobs([2000, 300, 20, 60, 150, 40])
    model = ClassDiscovery().fit(features, first_labels(classes, 4))
    assert model.num_novel_ == 2
    for label in range(6):
        assert (model.labels_[classes == label] == label).mean() > 0.95


def test_a_pool_of_known_classes_has_no_cluster():
    features, classes = blobs([200, 60, 30, 30], noise=0.15)
    model = ClassDiscovery().fit(features, first_labels(classes, 4))
    assert (model.num_novel_, model.count_) == (0, (0, 0, 0))
    assert (model.labels_ == classes).mean() > 0.99


def test_a_pool_without_known_classes_gets_no_name():
    features, classes = blobs([12, 12, 12, 100, 50, 25])
    assert np.array_equal(ClassDiscovery().fit_predict(features, first_labels(classes, 3)), classes)


@pytest.mark.parametrize("num_known", [0, 2])
def test_junk_fits_nothing(num_known):
    features, classes = blobs([150, 80, 60, 30], noise=0.05)
    junk = np.eye(48)[[30, 31, 32]]
    given = np.r_[first_labels(classes, num_known), [-1] * 3]
    model = ClassDiscovery().fit(np.r_[features, junk], given)
    assert model.labels_.tolist() == [*classes, -1, -1, -1]
    assert model.confidence_[-3:].tolist() == [0, 0, 0]
    assert set(model.closest_labels_[-3:]) <= set(classes)


def test_confidence_is_about_the_chance_of_being_right():
    features, classes = blobs([150] * 8, noise=0.33)
    given = first_labels(classes, 8, each=30)
    model = ClassDiscovery(0).fit(features, given)
    is_right = (model.labels_ == classes)[given < 0]
    confidence = model.confidence_[given < 0]
    assert 0.6 < is_right.mean() < 0.95
    assert roc_auc_score(is_right, confidence) > 0.8
    assert confidence.mean() == pytest.approx(is_right.mean(), abs=0.2)


def test_only_a_wrong_label_is_suspect():
    features, classes = blobs([40, 40, 40, 30])
    given = first_labels(classes, 3)
    given[45] = 2
    assert ClassDiscovery().fit(features, given).suspects_ == [(45, 1)]


def test_thinning_spares_the_small_classes():
    labels = np.repeat([0, -1, 1, 2], [100, 30, 4, 50])
    assert np.bincount(labels[stratified_sample(labels, 44)]).tolist() == [20, 4, 20]


@pytest.mark.parametrize("count", ["auto", 3])
def test_a_class_of_two_rows_is_not_drawn_into_a_far_one(count):
    kinds = np.repeat([0, 1, 2], [2, 12, 14])
    centers = np.array([[1, 1, 0], [1, 0.2, 0], [-1, 0, 1]]) @ np.eye(3, 24)
    features = centers[kinds] + np.random.default_rng(0).normal(0, 0.005, (28, 24))
    assert ClassDiscovery(count).fit_predict(features).tolist() == (2 - kinds).tolist()


def test_a_small_class_of_wide_features_is_found_beside_large_ones():
    features, classes = blobs([400, 150, 60, 20, 10], width=384, noise=0.04)
    assert adjusted_rand_score(classes, ClassDiscovery().fit_predict(features)) == 1


@pytest.mark.parametrize("frames", [10, 11, 40])
def test_a_burst_counts_once_however_long(frames):
    features, classes = blobs([16, 16, 16])
    photos = np.repeat(range(48), frames)
    noise = np.random.default_rng(1).normal(0, 0.01, (len(photos), 48))
    model = ClassDiscovery().fit(features[photos] + noise)
    assert adjusted_rand_score(classes[photos], model.labels_) == 1
    assert np.array_equal(model.originals_, photos * frames)


def test_the_labels_say_how_fine_the_classes_are():
    # There are six kinds of three poses each, and three kinds have labels.
    features, poses = blobs([60] * 18, noise=0.25)
    kinds = poses // 3
    features += 0.9 * np.eye(48)[20 + kinds]
    is_labeled = (kinds < 3) & (np.arange(len(kinds)) % 4 == 0)
    by_pose, by_kind = (
        ClassDiscovery().fit(features, np.where(is_labeled, x, -1)) for x in (poses, kinds)
    )
    assert by_pose.num_novel_ == 9
    assert 3 <= by_kind.num_novel_ <= 6


@pytest.mark.parametrize("seed", range(6))
def test_no_cluster_is_made_of_a_known_classes_leftovers(seed):
    features, classes = blobs([500, 60, 50], seed=seed)
    model = ClassDiscovery().fit(features, first_labels(classes, 2))
    assert np.array_equal(model.closest_labels_, classes)
