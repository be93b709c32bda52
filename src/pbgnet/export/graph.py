"""A tree and its encoder as an ONNX graph, step for step and in float64."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pbgnet import __version__
from pbgnet.features.encoding import LARGEST, Encoder
from pbgnet.model.tree import Tree

INPUT = "cells"
LABEL = "label"
CLASS_INDEX = "class_index"
# Fixed, so that the newest onnx package still writes a file that older runtimes read.
OPSET = 17
_IR_VERSION = 8


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is another such name, or a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = name or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def apply(self, operator: str, x: str, constant: Any) -> str:
        """Add, Sub or Mul by a constant, in a form that an optimiser leaves alone."""
        if np.size(constant) == 1:
            # ONNX Runtime rounds a lone constant to float32, and drops the step if that gives 0 or 1.
            constant = self.add("Expand", constant, self.add("Shape", x))
        return self.add(operator, x, constant)

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def _encode(graph: _Graph, encoder: Encoder) -> str:
    if encoder.source is None:
        x = graph.add("Where", graph.add("IsNaN", INPUT), 0.0, INPUT)
    else:
        assert encoder.match is not None
        x = graph.add("Gather", INPUT, encoder.source, axis=1)
        if (indicators := ~np.isnan(encoder.match)).any():
            matches = graph.add("Cast", graph.add("Equal", x, encoder.match), to=TensorProto.DOUBLE)
            x = graph.add("Where", indicators, matches, x)
        missing = graph.add("IsNaN", x)
        x = graph.apply("Mul", graph.apply("Sub", x, encoder.shift), encoder.gain)
        x = graph.add("Min", graph.add("Max", x, encoder.low), encoder.high)
        x = graph.apply("Sub", graph.add("Where", missing, encoder.fill, x), encoder.center)
    if encoder.basis is not None:
        # Not MatMul, into which ONNX Runtime may fold the scale as a float32.
        x = graph.add("Gemm", x, encoder.basis)
    x = graph.add("Clip", graph.apply("Mul", x, encoder.scale), -LARGEST, LARGEST)
    return graph.add("Cast", graph.add("Cast", x, to=TensorProto.FLOAT), to=TensorProto.DOUBLE, name="features")


def _scores(graph: _Graph, tree: Tree, x: str) -> str:
    for k, (weight, bias) in enumerate(zip(tree.weights, tree.biases, strict=True)):
        if k > 0:
            # ONNX's Sign gives 0 at 0, where a sign unit gives −1.
            x = graph.add("Where", graph.add("Greater", x, 0.0), 1.0, -1.0)
        if tree.branches(k):
            products = graph.apply("Mul", graph.add("Reshape", x, np.array([0, *weight.shape], np.int64)), weight)
            x = graph.apply("Add", graph.add("ReduceSum", products, np.array([2], np.int64), keepdims=0), bias)
        else:
            x = graph.add("Gemm", x, weight, bias, transB=1)
    return x


def build_model(tree: Tree, cells: int, labels: np.ndarray, about: str, metadata: dict[str, str]) -> onnx.ModelProto:
    """The graph from (rows, `cells`) numbers to each row's entry of `labels`, and that entry's index."""
    graph = _Graph()
    scores = _scores(graph, tree, _encode(graph, tree.encoder))
    if len(tree.weights[-1]) == 1:
        second = graph.add("Greater", graph.add("Squeeze", scores, np.array([1], np.int64)), 0.0)
        graph.add("Cast", second, to=TensorProto.INT64, name=CLASS_INDEX)
    else:
        graph.add("ArgMax", scores, axis=1, keepdims=0, name=CLASS_INDEX)
    graph.add("Gather", labels, CLASS_INDEX, name=LABEL)
    inputs = [helper.make_tensor_value_info(INPUT, TensorProto.DOUBLE, ["rows", cells])]
    outputs = [
        helper.make_tensor_value_info(LABEL, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
        helper.make_tensor_value_info(CLASS_INDEX, TensorProto.INT64, ["rows"]),
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "sign network", inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pbgnet",
        producer_version=__version__,
        doc_string=about,
    )
    helper.set_model_props(model, metadata)
    return model
