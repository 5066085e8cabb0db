"""Novel class discovery on long-tailed data. The names below are the whole public interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from byop_lightning.clustering.estimator import ClassDiscovery as ClassDiscovery
    from byop_lightning.data.benchmarks import BenchmarkDataModule as BenchmarkDataModule
    from byop_lightning.data.features import FeatureDataModule as FeatureDataModule
    from byop_lightning.data.own import ArrayDataModule as ArrayDataModule
    from byop_lightning.data.own import FolderDataModule as FolderDataModule
    from byop_lightning.data.own import TableDataModule as TableDataModule
    from byop_lightning.embedding.api import embed as embed
    from byop_lightning.embedding.pretrained import PretrainedBackbone as PretrainedBackbone
    from byop_lightning.methods.base import Loss as Loss
    from byop_lightning.methods.base import Method as Method
    from byop_lightning.methods.base import Prediction as Prediction
    from byop_lightning.methods.comex import ComEx as ComEx
    from byop_lightning.methods.labelers import PartitionLabeler as PartitionLabeler
    from byop_lightning.methods.labelers import SinkhornPseudoLabeler as SinkhornPseudoLabeler
    from byop_lightning.methods.losses import DynamicTempCE as DynamicTempCE
    from byop_lightning.methods.losses import FixedTempCE as FixedTempCE
    from byop_lightning.methods.ncl import NCL as NCL
    from byop_lightning.methods.published_labelers import (
        ParametricTailLabeler as ParametricTailLabeler,
    )
    from byop_lightning.methods.published_labelers import RelaxedLabeler as RelaxedLabeler
    from byop_lightning.methods.rotation import RotationPretraining as RotationPretraining
    from byop_lightning.methods.rs import RS as RS
    from byop_lightning.methods.rs_plus import RSPlus as RSPlus
    from byop_lightning.methods.supervised import CosinePretraining as CosinePretraining
    from byop_lightning.methods.supervised import LinearPretraining as LinearPretraining
    from byop_lightning.methods.uno import UNO as UNO
    from byop_lightning.networks.backbones import Backbone as Backbone
    from byop_lightning.networks.backbones import CachedFeatures as CachedFeatures
    from byop_lightning.networks.backbones import ResNet18 as ResNet18
    from byop_lightning.networks.backbones import SmallConvNet as SmallConvNet
    from byop_lightning.outputs.wandb_log import WandbLog as WandbLog
    from byop_lightning.runs.api import discover as discover
    from byop_lightning.runs.inference import predict_images as predict_images
    from byop_lightning.training.feature_priors import GraphPriorCallback as GraphPriorCallback
    from byop_lightning.training.feature_priors import KMeansPriorCallback as KMeansPriorCallback
    from byop_lightning.training.module import DiscoveryModule as DiscoveryModule
    from byop_lightning.training.optimization import Optimization as Optimization
    from byop_lightning.training.priors import OraclePriorCallback as OraclePriorCallback
    from byop_lightning.training.priors import PriorBootstrapCallback as PriorBootstrapCallback
    from byop_lightning.utils.errors import InputError as InputError

# Imported on first use, so that --help does not wait for torch.
_EXPORTS = {
    "clustering.estimator": ["ClassDiscovery"],
    "data.benchmarks": ["BenchmarkDataModule"],
    "data.features": ["FeatureDataModule"],
    "data.own": ["ArrayDataModule", "FolderDataModule", "TableDataModule"],
    "embedding.api": ["embed"],
    "embedding.pretrained": ["PretrainedBackbone"],
    "methods.base": ["Loss", "Method", "Prediction"],
    "methods.comex": ["ComEx"],
    "methods.labelers": ["PartitionLabeler", "SinkhornPseudoLabeler"],
    "methods.losses": ["DynamicTempCE", "FixedTempCE"],
    "methods.ncl": ["NCL"],
    "methods.published_labelers": ["ParametricTailLabeler", "RelaxedLabeler"],
    "methods.rotation": ["RotationPretraining"],
    "methods.rs": ["RS"],
    "methods.rs_plus": ["RSPlus"],
    "methods.supervised": ["CosinePretraining", "LinearPretraining"],
    "methods.uno": ["UNO"],
    "networks.backbones": ["Backbone", "CachedFeatures", "ResNet18", "SmallConvNet"],
    "outputs.wandb_log": ["WandbLog"],
    "runs.api": ["discover"],
    "runs.inference": ["predict_images"],
    "training.feature_priors": ["GraphPriorCallback", "KMeansPriorCallback"],
    "training.module": ["DiscoveryModule"],
    "training.optimization": ["Optimization"],
    "training.priors": ["OraclePriorCallback", "PriorBootstrapCallback"],
    "utils.errors": ["InputError"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
