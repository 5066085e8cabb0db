"""One pass of evaluation: from predictions to assignments, the prior and the scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from byop_lightning.byop.labeler import SMALLEST_SHARE, deal_by_rank
from byop_lightning.clustering.label_free import LABEL_FREE, label_free_scores, sampled_rows
from byop_lightning.metrics import accuracies, matched_hits, sorted_shares, total_variation
from byop_lightning.training.data.batches import Batch, unaugmented
from byop_lightning.training.data.module import DiscoveryDataModule
from byop_lightning.training.methods.base import Method, Prediction
from byop_lightning.training.metrics import (
    HeadConfusion,
    ImageRows,
    Scores,
    TestProtocols,
    pool_scores,
)
from byop_lightning.utils.ranks import from_all_ranks

STRENGTHS = (1.0, 0.75, 0.5, 0.25, 0.0)
"""The strengths of logit adjustment that are tried. 1 is the paper's, and 0 changes nothing."""
TOLERANCE = 0.005
"""The strongest adjustment within this much of the best class-averaged accuracy is chosen."""
IMAGES_PER_CLASS = 100


@dataclass
class Outcome:
    """What a run found. Clusters are numbered by size, from 0 for the largest.

    Attributes:
        choices: For each unlabelled image, its base class, or Cb plus its cluster.
        confidences: The probability of each choice.
        estimated_prior: [Cn], descending.
        true_prior: The true shares of the novel classes, descending. Empty without a truth.
        head: The head that chose.
        numbering: The choice that each of that head's Cb + Cn columns stands for.
        by_head: The columns of a table with a row for each head.
        test_confusion: That head's count of each true class and each choice, on the test set.
        is_whole: Whether every image was seen, which a limit on the batches prevents.
    """

    choices: np.ndarray
    confidences: np.ndarray
    estimated_prior: np.ndarray
    true_prior: np.ndarray
    scores: Scores
    head: int
    numbering: np.ndarray
    by_head: dict[str, list[Any]]
    test_confusion: np.ndarray | None
    is_whole: bool = True

    def head_numbers(self) -> dict[str, float]:
        """Return `by_head` as numbers for a logger."""
        numbers = {"heads/picked": float(self.head)}
        for name in sorted(self.by_head.keys() - {"head", "picked"}):
            numbers |= {f"heads/{name}_{head}": x for head, x in enumerate(self.by_head[name])}
        return numbers


def final_logits(prediction: Prediction, head: int, num_base: int, open_pool: bool) -> Tensor:
    """The logits [B, Cb + Cn] behind an assignment. A closed pool rules the base classes out."""
    if open_pool and prediction.joint is not None:
        return prediction.joint[head]
    return F.pad(prediction.novel[head], (num_base, 0), value=-torch.inf)


class Evaluation:
    """Takes all batches of unlabelled training images, and then those of the test set.

    Args:
        strength: Of the logit adjustment behind the `_adjusted` scores.
        is_exact: Whether that adjustment takes the prior as it was estimated, with no floor.
    """

    def __init__(
        self,
        method: Method,
        data: DiscoveryDataModule,
        best_head: int,
        base_prior: Tensor,
        open_pool: bool,
        strength: float = 1.0,
        is_exact: bool = False,
    ) -> None:
        self.data = data
        self.best_head = best_head
        self.open_pool = open_pool
        self.base_prior = base_prior
        self.strength = strength
        self.is_exact = is_exact
        self.labeler = method.labeler
        self.prior = None if method.labeler is None else method.labeler.prior
        device = base_prior.device
        heads = method.num_heads
        clusters = method.num_novel
        self.num_novel = clusters
        self.truth = torch.as_tensor(data.truth, device=device)
        self.choices = ImageRows(len(data.truth), width=2).to(device)
        # The label-free score needs the features and all heads' choices, for a sample of images.
        rows = sampled_rows(len(data.truth))
        places = np.full(len(data.truth) + 1, -1)
        places[rows] = np.arange(len(rows))
        self.place_in_sample = torch.as_tensor(places, device=device)
        self.sample_features = ImageRows(len(rows), method.backbone.feature_dim).to(device)
        self.sample_choices = ImageRows(len(rows), heads).to(device)
        self.usage = HeadConfusion(heads, 1, clusters).to(device)
        self.confusion = HeadConfusion(heads, max(1, len(data.novel_sizes)), clusters).to(device)
        self.tests: dict[str, TestProtocols] = {}
        if data.test is not None:
            self.test_classes = torch.as_tensor(data.test.classes, device=device)
            for suffix in [""] if self.prior is None else ["", "_adjusted"]:
                protocols = TestProtocols(heads, clusters, data.base_sizes, data.novel_sizes)
                self.tests[suffix] = protocols.to(device)

    def add_unlabeled(self, prediction: Prediction, features: Tensor, batch: Batch) -> None:
        is_real = batch.index >= 0
        logits = [
            final_logits(prediction, head, self.data.num_base, self.open_pool)
            for head in range(len(prediction.novel))
        ]
        confidence, columns = torch.stack(logits).softmax(dim=-1).max(dim=-1)
        chosen = torch.stack([columns[self.best_head], confidence[self.best_head]], dim=-1)
        self.choices.update(chosen.float(), batch.index)
        places = self.place_in_sample[batch.index]
        self.sample_features.update(features.float(), places)
        self.sample_choices.update(columns.T.float(), places)
        self.usage.update(prediction.novel, torch.where(is_real & (batch.labels < 0), 0, -1))
        novel_class = self.truth[batch.index] - self.data.num_base
        self.confusion.update(prediction.novel, torch.where(is_real, novel_class, -1))

    def add_test(self, prediction: Prediction, batch: Batch) -> None:
        classes = torch.where(batch.index >= 0, self.test_classes[batch.index], -1)
        for suffix, protocols in self.tests.items():
            protocols.update(self._adjust(prediction) if suffix else prediction, classes)

    @cached_property
    def _log_priors(self) -> Tensor:
        """Return the logarithm of each column's share, [H, 1, Cb + Cn]."""
        assert self.labeler is not None
        counts = self.usage.compute().reshape(-1, self.num_novel)
        if self.is_exact:
            shares = self.labeler.prior
            least = SMALLEST_SHARE
        else:
            # The heads have learnt the prior as the labeler applied it, with its floor.
            shares = self.labeler.marginal(self.data.unlabeled_per_batch, self.num_novel)
            least = 1 / len(self.data.labels)  # An empty cluster would otherwise win every image.
        novel = shares.expand_as(counts)
        if self.labeler.deals_by_rank:
            # A head's columns take the shares by the rank of their own counts.
            ties = counts[:, :, None] == counts[:, None, :]
            novel = (deal_by_rank(shares, counts)[:, None] * ties).sum(dim=-1) / ties.sum(dim=-1)
        priors = torch.cat([self.base_prior.expand(len(counts), -1), novel], dim=-1)
        return priors.clamp_min(least).log()[:, None]

    def _adjust(self, prediction: Prediction) -> Prediction:
        shifts = self.strength * self._log_priors
        base, novel = shifts.split([self.data.num_base, self.num_novel], dim=-1)
        joint = None if prediction.joint is None else prediction.joint - shifts
        return Prediction(prediction.base - base[0], prediction.novel - novel, joint)

    def outcome(self) -> Outcome:
        data = self.data
        split = self.data.num_base
        columns, confidences = self.choices.numpy().T
        columns = columns.astype(int)
        is_seen = confidences > 0
        sizes = np.bincount(columns[is_seen], minlength=split + self.num_novel)[split:]
        numbering = np.r_[:split, split + np.argsort(np.argsort(-sizes, kind="stable"))]
        choices = numbering[columns]
        prior = sizes if self.prior is None else self.prior.cpu().double().numpy()
        scores = pool_scores(self.confusion.numpy(), choices[is_seen], data.truth[is_seen], split)
        if self.prior is not None and len(data.novel_sizes):
            scores["prior/tv"] = total_variation(prior, data.novel_sizes)
        by_head = self._by_head(is_seen)
        scores[LABEL_FREE] = float(np.mean(by_head["label_free"]))
        test_confusion = None
        if self.tests:
            scores |= self.tests[""].crossings(self.best_head)
            test_confusion = self.tests[""].confusion(self.best_head)[:, np.argsort(numbering)]
        is_whole = bool(is_seen.all())
        for suffix, protocols in self.tests.items():
            scores |= {k + suffix: v for k, v in protocols.compute(self.best_head).items()}
            is_whole &= protocols.num_images() == int((self.test_classes >= 0).sum())
        return Outcome(
            choices=choices,
            confidences=confidences,
            estimated_prior=sorted_shares(prior, 0),
            true_prior=sorted_shares(data.novel_sizes, 0),
            scores=scores,
            head=self.best_head,
            numbering=numbering,
            by_head=by_head,
            test_confusion=test_confusion,
            is_whole=is_whole,
        )

    def _by_head(self, is_seen: np.ndarray) -> dict[str, list[Any]]:
        """Score each head on the unlabelled images, of which those with `is_seen` [N] came by."""
        is_scored = is_seen[sampled_rows(len(is_seen))]
        features = self.sample_features.numpy()[is_scored]
        clusterings = self.sample_choices.numpy()[is_scored].T.astype(int)
        heads = list(range(len(clusterings)))
        num_choices = self.num_novel + (self.data.num_base if self.open_pool else 0)
        columns: dict[str, list[Any]] = {
            "head": heads,
            "picked": [int(head == self.best_head) for head in heads],
            "label_free": label_free_scores(features, clusterings, num_choices).tolist(),
        }
        confusions = self.confusion.numpy()
        sizes = confusions[0].sum(axis=1)
        if sizes.any():
            scores = [accuracies(matched_hits(each), sizes, sizes) for each in confusions]
            columns["accuracy"] = [each[""] for each in scores]
            columns["accuracy_macro"] = [each["_macro"] for each in scores]
        return columns


class LoaderEvaluation:
    """Scores the batches of a user's own loader, whose labels are the true classes.

    Classes from Cb on are novel, and -1 is not scored. They rank by their images there.
    """

    def __init__(self, method: Method) -> None:
        self.method = method
        self._batches: list[tuple[Prediction, Tensor]] = []

    def add(self, prediction: Prediction, classes: Tensor) -> None:
        self._batches.append((prediction, classes))

    def scores(self, best_head: int) -> Scores:
        """Return the task-aware and task-agnostic scores, over all ranks."""
        method = self.method
        own = torch.cat([classes for _, classes in self._batches])
        classes = np.concatenate(from_all_ranks(own.cpu().numpy))
        sizes = np.bincount(classes[classes >= 0], minlength=method.num_base + 1)
        base_sizes, novel_sizes = np.split(sizes, [method.num_base])
        protocols = TestProtocols(method.num_heads, method.num_novel, base_sizes, novel_sizes)
        protocols.to(own.device)
        for prediction, batch_classes in self._batches:
            protocols.update(prediction, batch_classes)
        return protocols.compute(best_head)


def best_strength(logits: Tensor, classes: Tensor, prior: Tensor) -> float:
    """Find the largest strength whose class-averaged accuracy is about the best.

    Args:
        logits: Of labelled images, [N, Cb].
        classes: Their labels, [N].
        prior: Each class's share of all labels, [Cb].
    """
    sizes = torch.bincount(classes)
    weights = 1 / (sizes[classes] * sizes.count_nonzero())
    accuracies = {
        strength: float(weights[(logits - strength * prior.log()).argmax(dim=1) == classes].sum())
        for strength in STRENGTHS
    }
    enough = max(accuracies.values()) - TOLERANCE
    return next(strength for strength in STRENGTHS if accuracies[strength] >= enough)


def measure_strength(
    predict: Callable[[Tensor], Prediction], data: DiscoveryDataModule, prior: Tensor
) -> float:
    """Run `predict` on some labelled images of each class, and return their `best_strength`."""
    classes = data.labeled.classes
    if len(classes) == 0:
        return STRENGTHS[0]
    rows = np.concatenate(
        [np.flatnonzero(classes == each)[:IMAGES_PER_CLASS] for each in range(data.num_base)]
    )
    logits = [predict(batch).base for batch in unaugmented(data.inputs, rows, prior.device)]
    return best_strength(torch.cat(logits).cpu(), torch.from_numpy(classes[rows]), prior.cpu())
