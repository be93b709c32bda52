"""Each operation of a layer as ONNX operators, in float64."""

from functools import reduce, singledispatch
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from pbgnet.predictors.encoding import LARGEST
from pbgnet.predictors.forests import VOTE_FLOOR, LogVotes, WalkTrees
from pbgnet.predictors.operations import (
    HOG_FLOOR,
    Activate,
    ApplyEncoder,
    Branches,
    Bumps,
    Convolution,
    Dense,
    EdgeEnergy,
    Fold,
    Operation,
    PerChannel,
    Pixels,
    Pool,
    RootsOnSphere,
    SideBySide,
    ToImages,
)

ML = "ai.onnx.ml"
_END = 2**62  # a slice that runs to the end of its axis


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.depth = 0  # how many `SideBySide` operations the next node lies within

    def add(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node and return its output's name. An input is another such name, or a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = name or f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def apply(self, operator: str, x: str, constant: Any) -> str:
        """Add, Sub, Mul or Div by a constant, in a form that an optimiser leaves alone."""
        if np.size(constant) == 1:
            # ONNX Runtime rounds a lone constant to float32, and drops the step if that gives 0 or 1.
            constant = self.add("Expand", constant, self.add("Shape", x))
        return self.add(operator, x, constant)

    def rounded(self, x: str, name: str | None = None) -> str:
        """To float32, and back."""
        return self.add("Cast", self.add("Cast", x, to=TensorProto.FLOAT), to=TensorProto.DOUBLE, name=name)

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def ints(*values: int) -> np.ndarray:
    return np.array(values, np.int64)


@singledispatch
def emit(operation: Operation, graph: Graph, x: str) -> str:
    """Add an operation's nodes, and return its output's name."""
    raise NotImplementedError(type(operation).__name__)


@emit.register
def _dense(operation: Dense, graph: Graph, x: str) -> str:
    return graph.add("Gemm", x, operation.weight, operation.bias, transB=1)


@emit.register
def _branches(operation: Branches, graph: Graph, x: str) -> str:
    products = graph.apply("Mul", graph.add("Reshape", x, ints(0, *operation.weight.shape)), operation.weight)
    return graph.apply("Add", graph.add("ReduceSum", products, ints(2), keepdims=0), operation.bias)


@emit.register
def _per_channel(operation: PerChannel, graph: Graph, x: str) -> str:
    return graph.apply("Add", graph.apply("Mul", x, operation.weight), operation.bias)


@emit.register
def _convolution(operation: Convolution, graph: Graph, x: str) -> str:
    """ONNX Runtime's Conv has no float64, so this is one matrix product for each place in the kernel."""
    side, total = operation.weight.shape[-1], None
    padded = graph.add("Pad", x, ints(0, side // 2, side // 2, 0, 0, side // 2, side // 2, 0))
    for i, j in np.ndindex(side, side):
        ends = ints(i + 1 - side or _END, j + 1 - side or _END)
        shifted = graph.add("Slice", padded, ints(i, j), ends, ints(1, 2), ints(operation.stride, operation.stride))
        product = graph.add("MatMul", shifted, operation.weight[:, :, i, j].T)
        total = product if total is None else graph.add("Add", total, product)
    assert total is not None
    return graph.apply("Add", total, operation.bias)


@emit.register
def _to_images(operation: ToImages, graph: Graph, x: str) -> str:
    return graph.add("Transpose", graph.add("Reshape", x, ints(0, *operation.shape)), perm=[0, 2, 3, 1])


@emit.register
def _pool(operation: Pool, graph: Graph, x: str) -> str:
    # Not Transpose and MatMul, which ONNX Runtime 1.19 fuses into an operator that has no float64.
    x = graph.add("Einsum", x, operation.down, equation="nhwc,yh->ncyw")
    return graph.add("Flatten", graph.add("MatMul", x, operation.across.T))


@emit.register
def _activate(operation: Activate, graph: Graph, x: str) -> str:
    if operation.kind == "sign":
        # ONNX's Sign gives 0 at 0, where a sign unit gives −1.
        return graph.add("Where", graph.add("Greater", x, 0.0), 1.0, -1.0)
    return graph.add(operation.kind.capitalize(), x)


@emit.register
def _fold(operation: Fold, graph: Graph, x: str) -> str:
    padded = graph.add("Pad", x, ints(0, 0, 0, -operation.inputs % operation.outputs))
    return graph.add("ReduceSum", graph.add("Reshape", padded, ints(0, -1, operation.outputs)), ints(1), keepdims=0)


@emit.register
def _bumps(operation: Bumps, graph: Graph, x: str) -> str:
    (centres, lengths), x = operation.shifted, graph.apply("Sub", x, operation.centres[0])
    own = graph.add("ReduceSum", _squared(graph, x), ints(1))
    distances = graph.add("Add", graph.add("Gemm", x, -2 * centres, lengths, transB=1), own)
    return graph.add("Exp", graph.apply("Mul", graph.add("Relu", distances), -operation.sharpness))


@emit.register
def _edge_energy(operation: EdgeEnergy, graph: Graph, x: str) -> str:
    length = _length(graph, graph.add("Gather", x, ints(0, 2), axis=3), axis=3)
    cubed = graph.add("Mul", _squared(graph, length), length)
    return graph.add(
        "Div", _squared(graph, _squared(graph, graph.add("Relu", x))), graph.apply("Add", cubed, HOG_FLOOR)
    )


@emit.register
def _roots_on_sphere(operation: RootsOnSphere, graph: Graph, x: str) -> str:
    roots = graph.add("Sqrt", x)
    centered = graph.add("Sub", roots, graph.add("ReduceMean", roots, axes=[1]))
    length = graph.apply("Add", _length(graph, centered, axis=1), HOG_FLOOR)
    return graph.add("Div", graph.apply("Mul", centered, operation.RADIUS), length)


@emit.register
def _pixels(operation: Pixels, graph: Graph, x: str) -> str:
    return graph.rounded(graph.add("Where", graph.add("IsNaN", x), 0.0, x))


@emit.register
def _encode(operation: ApplyEncoder, graph: Graph, cells: str) -> str:
    encoder = operation.encoder
    if encoder.source is None:
        x = graph.add("Where", graph.add("IsNaN", cells), 0.0, cells)
    else:
        assert encoder.match is not None
        x = graph.add("Gather", cells, encoder.source, axis=1)
        if (indicators := ~np.isnan(encoder.match)).any():
            matches = graph.add("Cast", graph.add("Equal", x, encoder.match), to=TensorProto.DOUBLE)
            x = graph.add("Where", indicators, matches, x)
        missing = graph.add("IsNaN", x)
        x = graph.apply("Mul", graph.apply("Sub", x, encoder.shift), encoder.gain)
        x = graph.add("Min", graph.add("Max", x, encoder.low), encoder.high)
        x = graph.apply("Sub", graph.add("Where", missing, encoder.fill, x), encoder.center)
    if encoder.tail is not None:
        tail = graph.add("Slice", cells, encoder.tail[:1], encoder.tail[1:], ints(1))
        x = graph.add("Concat", x, graph.add("Where", graph.add("IsNaN", tail), 0.0, tail), axis=1)
    if encoder.basis is not None:
        # Not MatMul, into which ONNX Runtime may fold the scale as a float32.
        x = graph.add("Gemm", x, encoder.basis)
    x = graph.add("Clip", graph.apply("Mul", x, encoder.scale), -LARGEST, LARGEST)
    return graph.rounded(x, name=None if graph.depth else "features")


@emit.register
def _side_by_side(operation: SideBySide, graph: Graph, x: str) -> str:
    graph.depth += 1
    outputs = [reduce(lambda values, each: emit(each, graph, values), chain, x) for chain in operation.chains]
    graph.depth -= 1
    if not operation.mean:
        return graph.add("Concat", *outputs, axis=1)
    return graph.apply("Div", reduce(lambda a, b: graph.add("Add", a, b), outputs), float(len(outputs)))


@emit.register
def _forest(operation: WalkTrees, graph: Graph, x: str) -> str:
    """TreeEnsemble adds in float64, unlike the older tree operators. It numbers splits and leaves apart."""
    is_leaf, value = operation.feature < 0, operation.value.astype(np.float64)
    lone = operation.roots[is_leaf[operation.roots]]  # the operator takes no tree without a split
    constant = np.bincount(~operation.feature[lone], value[lone], operation.outputs).astype(np.float64)
    if is_leaf[operation.roots].all():
        return graph.add("Expand", constant, graph.add("Concat", graph.add("Shape", x, end=1), ints(1), axis=0))
    numbers, splits = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum()) - 1, np.flatnonzero(~is_leaf)
    lists = {
        "tree_roots": numbers[operation.roots[~is_leaf[operation.roots]]],
        "nodes_featureids": operation.feature[splits],
        "leaf_targetids": ~operation.feature[is_leaf],
    }
    for side, children in (("true", splits + 1), ("false", operation.right[splits])):
        lists |= {f"nodes_{side}nodeids": numbers[children], f"nodes_{side}leafs": is_leaf[children] * 1}
    at_most = np.zeros(len(splits), np.uint8)
    tensors: dict[str, Any] = {"nodes_modes": at_most, "nodes_splits": value[splits], "leaf_weights": value[is_leaf]}
    sums = graph.add("TreeEnsemble", x, domain=ML, n_targets=operation.outputs)
    # make_node would test the type of every entry.
    graph.nodes[-1].attribute.extend(
        [onnx.AttributeProto(name=k, type=onnx.AttributeProto.INTS, ints=each.tolist()) for k, each in lists.items()]
        + [helper.make_attribute(k, numpy_helper.from_array(each)) for k, each in tensors.items()]
    )
    return graph.apply("Add", sums, constant)


@emit.register
def _log_votes(operation: LogVotes, graph: Graph, x: str) -> str:
    return graph.add("Log", graph.apply("Add", graph.add("Relu", x), VOTE_FLOOR))


def _squared(graph: Graph, x: str) -> str:
    return graph.add("Mul", x, x)


def _length(graph: Graph, x: str, axis: int) -> str:
    return graph.add("Sqrt", graph.add("ReduceSum", _squared(graph, x), ints(axis)))
