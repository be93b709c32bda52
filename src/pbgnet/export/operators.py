"""Each layer of a fixed network as ONNX operators, in float64."""

from functools import singledispatch
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pbgnet.model.layers import (
    HOG_FLOOR,
    Activate,
    Branches,
    Convolution,
    Dense,
    EdgeEnergy,
    Layer,
    PerChannel,
    Pool,
    RootsOnSphere,
    ToImages,
)

_END = 2**62  # a slice that runs to the end of its axis


class Graph:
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

    def rounded(self, x: str, name: str | None = None) -> str:
        """To float32, and back."""
        return self.add("Cast", self.add("Cast", x, to=TensorProto.FLOAT), to=TensorProto.DOUBLE, name=name)

    def _constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


@singledispatch
def emit(layer: Layer, graph: Graph, x: str) -> str:
    """Add a layer's nodes, and return its output's name."""
    raise NotImplementedError(type(layer).__name__)


@emit.register
def _dense(layer: Dense, graph: Graph, x: str) -> str:
    return graph.add("Gemm", x, layer.weight, layer.bias, transB=1)


@emit.register
def _branches(layer: Branches, graph: Graph, x: str) -> str:
    products = graph.apply("Mul", graph.add("Reshape", x, ints(0, *layer.weight.shape)), layer.weight)
    return graph.apply("Add", graph.add("ReduceSum", products, ints(2), keepdims=0), layer.bias)


@emit.register
def _per_channel(layer: PerChannel, graph: Graph, x: str) -> str:
    return graph.apply("Add", graph.apply("Mul", x, layer.weight), layer.bias)


@emit.register
def _convolution(layer: Convolution, graph: Graph, x: str) -> str:
    """ONNX Runtime's Conv has no float64, so this is one matrix product for each place in the kernel."""
    side, total = layer.weight.shape[-1], None
    padded = graph.add("Pad", x, ints(0, side // 2, side // 2, 0, 0, side // 2, side // 2, 0))
    for i, j in np.ndindex(side, side):
        ends = ints(i + 1 - side or _END, j + 1 - side or _END)
        shifted = graph.add("Slice", padded, ints(i, j), ends, ints(1, 2), ints(layer.stride, layer.stride))
        product = graph.add("MatMul", shifted, layer.weight[:, :, i, j].T)
        total = product if total is None else graph.add("Add", total, product)
    assert total is not None
    return graph.apply("Add", total, layer.bias)


@emit.register
def _to_images(layer: ToImages, graph: Graph, x: str) -> str:
    return graph.add("Transpose", graph.add("Reshape", x, ints(0, *layer.shape)), perm=[0, 2, 3, 1])


@emit.register
def _pool(layer: Pool, graph: Graph, x: str) -> str:
    x = graph.add("MatMul", graph.add("Transpose", x, perm=[0, 3, 2, 1]), layer.down.T)
    return graph.add("Flatten", graph.add("MatMul", graph.add("Transpose", x, perm=[0, 1, 3, 2]), layer.across.T))


@emit.register
def _activate(layer: Activate, graph: Graph, x: str) -> str:
    if layer.kind == "sign":
        # ONNX's Sign gives 0 at 0, where a sign unit gives −1.
        return graph.add("Where", graph.add("Greater", x, 0.0), 1.0, -1.0)
    return graph.add(layer.kind.capitalize(), x)


@emit.register
def _edge_energy(layer: EdgeEnergy, graph: Graph, x: str) -> str:
    length = _length(graph, graph.add("Gather", x, ints(0, 2), axis=3), axis=3)
    cubed = graph.add("Mul", _squared(graph, length), length)
    return graph.add(
        "Div", _squared(graph, _squared(graph, graph.add("Relu", x))), graph.apply("Add", cubed, HOG_FLOOR)
    )


@emit.register
def _roots_on_sphere(layer: RootsOnSphere, graph: Graph, x: str) -> str:
    roots = graph.add("Sqrt", x)
    centered = graph.add("Sub", roots, graph.add("ReduceMean", roots, axes=[1]))
    length = graph.apply("Add", _length(graph, centered, axis=1), HOG_FLOOR)
    return graph.add("Div", graph.apply("Mul", centered, layer.RADIUS), length)


def _squared(graph: Graph, x: str) -> str:
    return graph.add("Mul", x, x)


def _length(graph: Graph, x: str, axis: int) -> str:
    return graph.add("Sqrt", graph.add("ReduceSum", _squared(graph, x), ints(axis)))
