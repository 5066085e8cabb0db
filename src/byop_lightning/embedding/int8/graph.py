"""Writing an ONNX graph one operator at a time. That takes a moment, and an export a minute."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

OPSET = 20
IR_VERSION = 10
RUNTIME = "com.microsoft"
"""The domain of the operators that ONNX Runtime has beyond the standard."""
_OF_RUNTIME = {"MatMulIntegerToFloat", "DynamicQuantizeMatMul"}


class Graph:
    """Collects operators. A value goes by its name, and any other input is a constant."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator, and return its output."""
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [f"{operator}_{len(self._nodes)}_{place}" for place in range(count)]
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        domain = RUNTIME if operator in _OF_RUNTIME else ""
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def rows(self, matrix: str, start: int, end: int = 2**31) -> str:
        return self("Slice", matrix, [start], [end], [0])

    def finish(self, name: str, shape: Sequence[int], output: str, width: int) -> GraphProto:
        """Return the graph from the uint8 input `name` to the float32 vector `output`."""
        return helper.make_graph(
            self._nodes,
            "one_image",
            inputs=[helper.make_tensor_value_info(name, TensorProto.UINT8, shape)],
            outputs=[helper.make_tensor_value_info(output, TensorProto.FLOAT, [width])],
            initializer=self._constants,
        )


def model_of(graph: GraphProto) -> ModelProto:
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIME, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
