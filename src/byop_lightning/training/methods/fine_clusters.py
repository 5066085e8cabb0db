"""Learning features from many small, equal clusters, which assume nothing about the classes.

A large class simply takes more of the clusters. The loss is that of SwAV (Caron et al., NeurIPS
2020) on the unlabelled images, beside the cross-entropy on the labelled ones.

Axes: V views, H heads, B images, K clusters.
"""

from torch import Tensor

from byop_lightning.byop.labeler import SinkhornPseudoLabeler
from byop_lightning.embedding.backbone import Backbone
from byop_lightning.training.methods.base import Loss, Outputs, one_hot
from byop_lightning.training.methods.pretraining import CosinePretraining
from byop_lightning.training.methods.uno import other_views
from byop_lightning.training.networks.heads import ClusteringHeads, unit
from byop_lightning.utils.errors import require


class FineClustering(CosinePretraining):
    """Trains a backbone on many equal clusters, as `experiment=adaptive` does before discovery.

    Unlike in UNO, the clusters do not compete with the base classes. So the unlabelled images may
    be of known classes too.

    Args:
        num_clusters: K. It should be several times the number of novel classes.
        hidden_dim: Of each clustering head.
        projection_dim: Of each clustering head.
    """

    def __init__(
        self,
        backbone: Backbone,
        num_base: int,
        num_clusters: int = 100,
        num_heads: int = 2,
        hidden_dim: int = 256,
        projection_dim: int = 32,
    ) -> None:
        super().__init__(backbone, num_base)
        require(num_clusters >= 2, f"num_clusters must be at least 2, not {num_clusters}.")
        self.heads = ClusteringHeads(
            backbone.feature_dim, num_clusters, num_heads, hidden_dim, projection_dim
        )
        self.labeler = SinkhornPseudoLabeler(num_clusters, marginal="exact")
        self.labeler.gathers = False  # The training module has joined the ranks already.

    def forward(self, views: Tensor) -> Outputs:
        features = self.features(views)
        return {"base": self.base_head(unit(features)), "fine": self.heads(features)[0]}

    def loss(self, outputs: Outputs, labels: Tensor, index: Tensor | None = None) -> Loss:
        """Give each image one of the two losses, since the other's target is zero there."""
        base = outputs["base"]
        fine = outputs["fine"]
        supervised = self.criterion(base, one_hot(labels, base.shape[-1]))
        swapped = self.criterion(fine, other_views(self.labeler(fine, labels < 0)))
        return Loss(supervised + swapped, base_logits=base)
