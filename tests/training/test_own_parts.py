"""A user's own backbone, method and trainer, with each of our methods and data modules."""

import lightning as L
import pytest
import torch
from torch.nn import functional as F

import byop_lightning as byop

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
HEADS = {"num_heads": 2, "hidden_dim": 16, "projection_dim": 8}


class Pixels(byop.Backbone):
    def __init__(self, mean, std):
        super().__init__(mean, std)
        self.feature_dim = 6
        self.layer = torch.nn.Linear(3, 6)

    def forward(self, images):
        return self.layer(self.standardize(images).mean(dim=(2, 3)))


class OneLayer(byop.Method):
    def __init__(self, backbone, num_base, num_novel, labeler, criterion):
        super().__init__(backbone, num_base, num_novel, num_heads=1, labeler=labeler)
        self.criterion = criterion
        self.temperature = criterion.temperature
        self.head = torch.nn.Linear(backbone.feature_dim, num_base + num_novel, bias=False)

    def forward(self, views):
        return {"logits": self.head(F.normalize(self.features(views), dim=-1))[:, None]}

    def loss(self, outputs, labels, index=None):
        novel = outputs["logits"][..., self.num_base :]
        total = self.criterion(novel, self.labeler(novel, labels < 0, index).flip(0))
        return byop.Loss(total, per_head=total[None], novel_logits=novel)

    def predict(self, outputs):
        joint = outputs["logits"][0] / self.temperature
        return byop.Prediction(joint[0, :, : self.num_base], joint[..., self.num_base :], joint)


def fit(method, data, callbacks=()):
    module = byop.DiscoveryModule(method, byop.Optimization(lr=0.05))
    trainer = L.Trainer(accelerator="cpu", max_epochs=2, callbacks=list(callbacks), **QUIET)
    trainer.fit(module, datamodule=data)
    assert len(module.outcome.choices) == len(data.truth)
    return module.outcome.scores


def test_each_method_trains_under_a_plain_trainer():
    digits = byop.BenchmarkDataModule("digits", ir=10, head_size=30, batch_size=32, seed=1)
    digits.setup()
    for kind in (byop.UNO, byop.ComEx, byop.RS, byop.RSPlus, byop.NCL):
        backbone = byop.SmallConvNet(digits.mean, digits.std, side=8)
        parts = {"criterion": byop.DynamicTempCE(), **HEADS} if issubclass(kind, byop.UNO) else {}
        priors = [byop.PriorBootstrapCallback(0.9, None, warmup_epochs=0)] if parts else []
        scores = fit(kind(backbone, digits.num_base, num_novel=5, **parts), digits, priors)
        assert 0.2 < scores["traditional/novel"] <= 1
        assert all(each.prior.std() > 0 and each.base_prior.shape == (5,) for each in priors)
    assert byop.ResNet18([0.5] * 3, [0.2] * 3)(torch.rand(2, 3, 8, 8)).shape == (2, 512)


def test_a_users_method_trains_on_each_data_module(photos):
    labeled = sorted((photos / "labeled").rglob("*.png"))
    pool = sorted((photos / "unlabeled").rglob("*.png"))
    labels = [path.parent.name for path in labeled]
    truth = [path.parent.name for path in pool]
    rows = [*(f"{path},{path.parent.name}" for path in labeled), *(f"{path}," for path in pool)]
    (photos / "labels.csv").write_text("\n".join(["path,label", *rows]), encoding="utf-8")
    for data in (
        byop.FolderDataModule(photos / "unlabeled", labeled=photos / "labeled", side=8),
        byop.TableDataModule(photos / "labels.csv", side=8, batch_size=16),
        byop.ArrayDataModule(pool, labeled, labels, truth=truth, side=8),
    ):
        data.setup()
        assert (data.num_base, len(data.truth)) == (2, 58)
        labeler = byop.SinkhornPseudoLabeler(num_novel=3, epsilon=0.05, iterations=3)
        fit(OneLayer(Pixels(data.mean, data.std), 2, 3, labeler, byop.FixedTempCE(0.1)), data)
