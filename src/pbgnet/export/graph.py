"""A predictor's layers as an ONNX graph: operation for operation, and in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from pbgnet import __version__
from pbgnet.certify.decisions import Threshold
from pbgnet.export.operators import ML, Graph, emit, ints
from pbgnet.export.text import CATEGORIES, CELLS, Spellings
from pbgnet.predictors.predictor import Predictor

LABEL = "label"
CLASS_INDEX = "class_index"
SCORES = "scores"
ABSTAIN = "abstain"
SET = "set"
PREDICTION = "prediction"
INTERVAL = "interval"
# Fixed, so that the newest onnx package still writes a file that older runtimes read.
OPSET = 17
_ML_OPSETS = {"LabelEncoder": 2, "TreeEnsemble": 5}
_IR_VERSION = 8


def _from_text(graph: Graph, columns: Sequence[Spellings], cells: int) -> str:
    """All the cells in order, from the numbers and the categories' text."""
    parts, numbers, texts = [], 0, 0
    for spellings in columns:
        if spellings is None:
            parts.append(graph.add("Gather", CELLS, ints(numbers), axis=1))
            numbers += 1
            continue
        # A LabelEncoder needs at least one key, and the empty text is missing anyway.
        keys, indices = zip(*({"": -1} | spellings).items(), strict=True)
        text = graph.add("Gather", CATEGORIES, ints(texts), axis=1)
        index = graph.add("LabelEncoder", text, domain=ML, keys_strings=keys, values_int64s=indices, default_int64=-1)
        index = graph.add("Cast", index, to=TensorProto.DOUBLE)
        parts.append(graph.add("Where", graph.add("Less", index, 0.0), np.nan, index))
        texts += 1
    if cells > len(columns):  # the features of text columns
        parts.append(graph.add("Slice", CELLS, ints(numbers), ints(cells - texts), ints(1)))
    return graph.add("Concat", *parts, axis=1)


def _outputs(graph: Graph, predictor: Predictor, x: str) -> str:
    """One output for each class. Of two classes, the first scores zero."""
    for layer in predictor.layers:
        for operation in layer.operations:
            x = emit(operation, graph, x)
    return graph.add("Pad", x, ints(0, 1, 0, 0)) if predictor.network.width(None) == 1 else x


def _abstain(graph: Graph, outputs: str, lead: float) -> None:
    graph.nodes.append(helper.make_node("TopK", [outputs, graph.constant(ints(2))], ["top", "top_places"], axis=1))
    first, second = (graph.add("Gather", "top", np.int64(k), axis=1) for k in range(2))
    excess = graph.apply("Sub", graph.add("Sub", first, second), lead)
    graph.add("Not", graph.add("Greater", excess, 0.0), name=ABSTAIN)


def _classes(
    graph: Graph, outputs: str, predictor: Predictor, threshold: Threshold | None, labels: np.ndarray
) -> list[Any]:
    shifted = outputs
    if threshold is not None and threshold.label is not None:
        shifted = graph.apply("Sub", outputs, threshold.offsets(len(labels), predictor.log_odds_scale))
    graph.add("ArgMax", shifted, axis=1, keepdims=0, name=CLASS_INDEX)
    graph.add("Gather", labels, CLASS_INDEX, name=LABEL)
    log_odds = graph.apply("Mul", outputs, predictor.log_odds_scale)
    graph.add("Softmax", log_odds, axis=1, name=SCORES)
    results = [
        helper.make_tensor_value_info(LABEL, helper.np_dtype_to_tensor_dtype(labels.dtype), ["rows"]),
        helper.make_tensor_value_info(CLASS_INDEX, TensorProto.INT64, ["rows"]),
        helper.make_tensor_value_info(SCORES, TensorProto.DOUBLE, ["rows", len(labels)]),
    ]
    if threshold is not None and threshold.label is None:
        _abstain(graph, outputs, threshold.lead / predictor.log_odds_scale)
        results.append(helper.make_tensor_value_info(ABSTAIN, TensorProto.BOOL, ["rows"]))
    if predictor.coverage is not None:
        graph.add(
            "GreaterOrEqual", graph.add("LogSoftmax", log_odds, axis=1), -np.array(predictor.coverage.cutoffs), name=SET
        )
        results.append(helper.make_tensor_value_info(SET, TensorProto.BOOL, ["rows", len(labels)]))
    return results


def _numbers(graph: Graph, outputs: str, predictor: Predictor) -> list[Any]:
    graph.add("Gather", outputs, np.int64(0), axis=1, name=PREDICTION)
    results = [helper.make_tensor_value_info(PREDICTION, TensorProto.DOUBLE, ["rows"])]
    if predictor.coverage is not None:
        (cutoff,) = predictor.coverage.cutoffs
        # With the low end's sign turned, both ends are rounded in the same way.
        ends = graph.add("Gemm", outputs, np.array([[-1, 1], [cutoff, 0], [0, cutoff]], np.float64))
        if predictor.coverage.whole:
            rounded = graph.add("Round", ends)  # older runtimes have no Floor for float64
            floors = graph.add("Where", graph.add("Greater", rounded, ends), graph.apply("Sub", rounded, 1.0), rounded)
            predicted = graph.add("Gemm", outputs, np.array([[-1, 1], [0, 0], [0, 0]], np.float64))
            ends = graph.add("Max", floors, graph.add("Round", predicted))
            if predictor.coverage.holds_prediction:
                ends = graph.add("Max", ends, predicted)
        graph.add("Mul", ends, np.array([-1.0, 1.0]), name=INTERVAL)
        results.append(helper.make_tensor_value_info(INTERVAL, TensorProto.DOUBLE, ["rows", 2]))
    return results


def build_model(
    predictor: Predictor,
    threshold: Threshold | None,
    cells: int,
    labels: np.ndarray,
    about: str,
    metadata: dict[str, str],
    spellings: Sequence[Spellings] = (),
) -> onnx.ModelProto:
    """The graph from (rows, `cells`) numbers to each row's entry of `labels`, that entry's index, and the scores.

    Without labels, it gives a number and its interval.
    With `spellings` for each cell, those that are categories come as text, in an input of their own.
    """
    graph, texts = Graph(), sum(each is not None for each in spellings)
    outputs = _outputs(graph, predictor, _from_text(graph, spellings, cells) if texts else CELLS)
    results = (
        _classes(graph, outputs, predictor, threshold, labels) if len(labels) else _numbers(graph, outputs, predictor)
    )
    widths = {(CELLS, TensorProto.DOUBLE): cells - texts, (CATEGORIES, TensorProto.STRING): texts}
    inputs = [helper.make_tensor_value_info(*named, ["rows", width]) for named, width in widths.items() if width]
    ml_opset = max(_ML_OPSETS.get(node.op_type, 0) for node in graph.nodes)
    model = helper.make_model(
        helper.make_graph(graph.nodes, "certified network", inputs, results, graph.constants),
        opset_imports=[
            helper.make_opsetid("", OPSET),
            *([helper.make_opsetid(ML, ml_opset)] if ml_opset else []),
        ],
        ir_version=_IR_VERSION,
        producer_name="pbgnet",
        producer_version=__version__,
        doc_string=about,
    )
    helper.set_model_props(model, metadata)
    return model
