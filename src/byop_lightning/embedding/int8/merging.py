"""`extractor.merge_tokens` in ONNX's operators. A test holds the two to the same result.

Axes: T tokens, P patch tokens among them, K those that are kept, C channels, H heads.
"""

from onnx import TensorProto

from byop_lightning.embedding.extractor import ATTENTION_POWER, SIZE_POWER
from byop_lightning.embedding.int8.graph import Graph


def merged(add: Graph, tokens: str, regions: str, shares: str, count: int) -> tuple[str, str, str]:
    """Keep the class token, and `count` of the other `tokens` [T, C].

    Args:
        regions: How many patches of each region a token stands for, all of them first, [P, 2].
        shares: The block's attention, [H, T, T].

    Returns:
        The tokens [K + 1, C], their regions [K, 2], and what their sizes add to attention, [K + 1].
    """

    def sizes_in(regions: str) -> str:
        return add("Gather", regions, 0, axis=1)

    def ones_where(is_true: str) -> str:
        return add("Cast", is_true, to=TensorProto.FLOAT)

    patches = add.rows(tokens, 1)
    of_class_token = add("Slice", add("Gather", shares, 0, axis=1), [1], [2**31], [1])
    attention = add("LpNormalization", of_class_token, axis=1, p=1)
    worth = add(
        "Mul",
        add("Pow", add("ReduceMean", attention, [0], keepdims=0), ATTENTION_POWER),
        add("Pow", sizes_in(regions), 1 - ATTENTION_POWER),
    )
    directions = add("LpNormalization", patches, axis=1, p=2)
    distances = add("Sub", 1.0, add("Gemm", directions, directions, transB=1))
    _, order = add.several("TopK", 2, worth, add("Shape", worth), largest=0)
    _, rank = add.several("TopK", 2, order, add("Shape", worth), largest=0)
    is_worth_no_more = add("LessOrEqual", rank, add("Unsqueeze", rank, [1]))
    ruled_out = add("Mul", ones_where(is_worth_no_more), 2.0)
    oddness = add("ReduceMin", add("Add", distances, ruled_out), [1], keepdims=0)
    _, kept = add.several("TopK", 2, add("Mul", worth, add("Mul", oddness, oddness)), [count])

    to_kept = add("Gather", distances, kept)
    members = ones_where(add("Equal", to_kept, add("ReduceMin", to_kept, [0])))
    members = add("LpNormalization", members, axis=0, p=1)
    weights = add("LpNormalization", add("Mul", members, worth), axis=1, p=1)
    tokens = add("Concat", add.rows(tokens, 0, 1), add("MatMul", weights, patches), axis=0)
    regions = add("MatMul", members, regions)
    log_sizes = add("Pad", add("Log", add("Max", sizes_in(regions), 1e-6)), [1, 0])
    return tokens, regions, add("Mul", log_sizes, SIZE_POWER)
