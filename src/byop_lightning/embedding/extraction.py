"""Which of a model's outputs the features are, and which pass computes it."""

import re
from dataclasses import dataclass

AUTO = "auto"
POOLED = "pooled"
"""The model's own output."""
INNER_OUTPUT = re.compile(r"(token|patches|center)_([1-9]\d*)")
"""The name of an output from inside the model: what is read, and after which block."""
INT8 = "int8"
PRECISIONS = (AUTO, "bfloat16", "float32", INT8)
NO_MERGING = "none"
MERGINGS = (NO_MERGING, "light", "strong")
"""The passes, from the slowest to the quickest."""

_PARTS = {"token": "the class token", "patches": "all patches", "center": "the centre patches"}


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """How a model's pass over an image becomes a feature.

    Attributes:
        features: `pooled`, or an inner output such as `center_8`.
        merging: How many alike patches the pass merges on its way. It is one of `MERGINGS`.
        keeps_candidates: Whether the inner outputs are cached even if `pooled` is all that is used.
        is_int8: Whether the pass is in 8 bits. Otherwise it is in the machine's best float.
    """

    features: str = POOLED
    merging: str = NO_MERGING
    keeps_candidates: bool = False
    is_int8: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether the model runs whole, and nothing is read from inside it."""
        return self == Extraction(is_int8=self.is_int8)


def is_output_name(name: object) -> bool:
    return name == POOLED or (isinstance(name, str) and bool(INNER_OUTPUT.fullmatch(name)))


def describe_output(name: str) -> str:
    """Say in words which output `name` is."""
    inner = INNER_OUTPUT.fullmatch(name)
    return f"{_PARTS[inner[1]]} of block {inner[2]}" if inner else "the model's own output"
