import itertools

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as reference

from byop_lightning.training.data.augmentation import jitter_colors
from byop_lightning.training.data.views import ImageViews, NeighborViews
from experiments.benchmarks.plain import paper_transform


def draw(views, inputs, index):
    noise = np.random.default_rng(0).random((views.num_views, len(index), views.noise_width))
    return views(inputs, np.asarray(index), noise.astype(np.float32))


def test_jitter_equals_torchvision_in_every_order():
    torch.manual_seed(0)
    orders = np.array(list(itertools.permutations(range(4))))
    factors = np.random.default_rng(0).uniform([0.7, 0.7, 0.8, -0.1], [1.3, 1.3, 1.2, 0.1], (24, 4))
    images = torch.rand(24, 3, 6, 6)
    steps = [
        getattr(reference, f"adjust_{n}") for n in ("brightness", "contrast", "saturation", "hue")
    ]
    actual = jitter_colors(images.clone(), factors, orders)
    for image, order, factor, result in zip(images, orders, factors, actual, strict=True):
        for kind in order:
            image = steps[kind](image, float(factor[kind]))
        torch.testing.assert_close(result, image, atol=1e-4, rtol=0)


def statistics(images):
    """Each responds to one or two of the augmentations."""
    return {
        "brightness": images.mean(dim=(1, 2, 3)),
        "contrast": images.std(dim=(1, 2, 3)),
        "colourfulness": (images.amax(1) - images.amin(1)).mean(dim=(1, 2)),
        "hue": (images[:, 0] - images[:, 2]).mean(dim=(1, 2)),
        "padding": (images.amax(1) < 0.01).float().mean(dim=(1, 2)),
        "left": images[:, 0, 8:24, 6].mean(dim=1),
        "top": images[:, 1, 6, 8:24].mean(dim=1),
        "zoom": (images[:, 1, 24, 16] - images[:, 1, 8, 16]),
    }


def distances(views):
    ramp = torch.linspace(0.15, 0.85, 32).expand(32, 32)
    image = (torch.stack([ramp, ramp.T, torch.full_like(ramp, 0.3)]) * 255).byte()
    torch.manual_seed(0)
    transform = paper_transform()
    expected = statistics(
        torch.stack([transform(v2.functional.to_dtype(image, scale=True)) for _ in range(2000)])
    )
    actual = statistics(draw(views, image[None], [0] * 1000).flatten(0, 1))
    return [
        ks_2samp(*(s[name].round(decimals=3) for s in (actual, expected))).statistic
        for name in actual
    ]


def test_batched_views_follow_torchvisions_distribution():
    # At 2000 draws each, equal distributions pass 0.062 once in a thousand times.
    assert max(distances(ImageViews())) < 0.062


def test_that_comparison_notices_another_distribution():
    assert max(distances(ImageViews(min_area=0.6))) > 0.062


def test_reflected_shifts_equal_torchvisions():
    image = torch.arange(36, dtype=torch.uint8).view(1, 1, 6, 6)
    views = ImageViews(1, 2, reflect=True, min_area=None, flip=False, jitter_odds=0, grey_odds=0)
    padded = reference.pad(image[0], [2], padding_mode="reflect")
    expected = {
        tuple(padded[:, y : y + 6, x : x + 6].flatten().tolist())
        for y in range(5)
        for x in range(5)
    }
    actual = (draw(views, image, [0] * 400)[0] * 255).round().flatten(1)
    assert set(map(tuple, actual.tolist())) == expected


def test_the_second_view_of_a_feature_is_an_unlabelled_neighbour():
    features = torch.tensor([[9, 0.0], [9, 1], [9, 2], [-9, 1], [-9, 2]])
    views = NeighborViews(neighbors=1, dropout=0)
    views.prepare(features, np.arange(1, 5))
    first, second = draw(views, features, range(5))
    assert first == pytest.approx(features, abs=1e-5)
    assert second == pytest.approx(features[[0, 2, 1, 4, 3]], abs=1e-5)
