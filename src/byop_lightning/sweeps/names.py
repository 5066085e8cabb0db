"""The names that a paper gives to our experiments, data sets, settings and scores."""

from pathlib import Path
from typing import Any

from byop_lightning.config.settings import Config

_METHODS = {
    "rs": "RS",
    "rs_plus": "RS+",
    "ncl": "NCL",
    "uno": "UNO",
    "uno_byop": "UNO + BYOP",
    "comex": "ComEx",
    "comex_byop": "ComEx + BYOP",
    "simgcd": "SimGCD",
    "simgcd_byop": "SimGCD + BYOP",
    "adaptive": "Adaptive",
}
_DATA = {
    "digits": "Digits",
    "fashion_mnist": "Fashion-MNIST",
    "cifar10": "CIFAR-10",
    "cifar100_20": "CIFAR100-20",
    "cifar100_50": "CIFAR100-50",
    "tiny_imagenet": "Tiny-ImageNet",
    "gcd_cifar10": "CIFAR-10 (GCD)",
    "gcd_cifar100": "CIFAR-100 (GCD)",
    "gcd_cub": "CUB",
}
_SCORES = {
    "traditional/novel": "Accuracy",
    "traditional/novel_macro": "Class avg.",
    "traditional/novel_nmi": "NMI",
    "traditional/novel_ari": "ARI",
    "gcd/all": "All",
    "gcd/old": "Old",
    "gcd/new": "New",
    "gcd/macro": "Class avg., all",
    "prior/tv": "Prior error",
    "label_free/score": "Label-free",
}
MU = "\N{GREEK SMALL LETTER MU}"
SOURCE_KEYS = ("data.file", "data.folder", "data.unlabeled")
"""The first of these that is set names a user's own data set."""


def method_name(experiment: str) -> str:
    return _METHODS.get(experiment, experiment)


def method_place(experiment: str) -> tuple[int, str]:
    """Sort our methods as papers list them, and a user's own after those."""
    return ([*_METHODS, experiment].index(experiment), experiment)


def data_name(config: Config) -> str:
    choice = config["choices"]["data"]
    sources = [config["data"].get(key.removeprefix("data.")) for key in SOURCE_KEYS]
    source = next(filter(None, sources), None)
    return _DATA.get(choice) or (Path(source).stem if source else choice)


def score_name(key: str) -> str:
    """Name a score. Others than the usual ones read as their key does, such as "Aware base"."""
    words = key.replace("_macro", " class avg.").replace("/", " ").replace("_", " ")
    return _SCORES.get(key, words.capitalize())


def setting_name(key: str, value: Any) -> str:
    shown = f"{value:g}" if isinstance(value, float) else value
    if key == "ir":
        return f"ratio {shown}"
    return f"{MU if key == 'mu' else key.removeprefix('data.')} = {shown}"


def capitalized(text: str) -> str:
    """Begin a title with a capital, unless it begins with a key or a name of the user's."""
    return text.replace("ratio", "Ratio", 1) if text.startswith("ratio ") else text
