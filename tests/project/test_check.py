"""The statistics of a check."""

import numpy as np

from byop_lightning.project.check import estimate


def test_a_checks_intervals_hold_the_truth_where_the_counts_do_not():
    random = np.random.default_rng(0)
    truth = random.choice(4, 5000, p=[0.6, 0.25, 0.1, 0.05])
    guesses = np.where(random.random(5000) < 0.3, 1, truth)
    shares = np.bincount(truth) / 5000
    hits = []
    widths = []
    for _ in range(200):
        rows = random.permutation(5000)[:300]
        found = estimate(np.bincount(guesses), guesses[rows], truth[rows])
        pairs = [
            (found.accuracy, (guesses == truth).mean()),
            *zip(found.shares.values(), shares, strict=True),
        ]
        hits.append([low <= true <= high for (_, low, high), true in pairs])
        widths += [high - low for (_, low, high), _ in pairs]
    assert np.mean(hits, axis=0).min() > 0.9
    assert max(widths) < 0.11
