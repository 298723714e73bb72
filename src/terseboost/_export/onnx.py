"""Exporting a model as an ONNX graph, in double precision.

A model without categories has one input, X, of (rows, features). Otherwise each feature that the
model reads is an input of (rows,) under its own name.
"""

from collections import defaultdict
from typing import Any

import numpy as np

from .._model.lowering import ByCategory, Factor, Ramp, Step
from .._model.model import Model
from .onnx_graph import GraphBuilder
from .onnx_inputs import add_feature_values
from .options import ExportOptions
from .parts import (
    LoweredModel,
    compute_export_cutoff,
    describe_outputs,
    get_python_labels,
    lower_model,
)

_MAX_BLOCK_ELEMENTS = 1 << 16  # factor values per block of rows, which bounds peak memory
_MIN_BLOCK_ROWS = 16


def _add_factor_values(
    graph: GraphBuilder, lowered_model: LoweredModel, factors: list[Any], feature_values: str
) -> str:
    """Evaluate `factors` of one kind. `feature_values` and the result are (factors, rows)."""
    if isinstance(factors[0], ByCategory):
        tables = [lowered_model.levels[factor.feature].build_table(factor) for factor in factors]
        table = np.concatenate(tables)
        offsets = np.cumsum([0, *map(len, tables)])[:-1, None]
        table = table.astype(np.int8) if np.isin(table, (-1, 0, 1)).all() else table
        indices = graph.add_node("Add", graph.cast(feature_values, 0), offsets)
        return graph.cast(graph.add_node("Gather", table, indices), 0.0)
    fields = np.array([factor[1:] for factor in factors]).T[..., None]
    if isinstance(factors[0], Step):
        threshold, below, above, missing = fields
        is_above = graph.cast(graph.add_node("GreaterOrEqual", feature_values, threshold), 0.0)
        present = graph.add_node("Add", graph.add_node("Mul", is_above, above - below), below)
    elif isinstance(factors[0], Ramp):
        start, end, below, above, missing = fields
        fraction = graph.add_node(
            "Clip",
            graph.add_node("Div", graph.add_node("Sub", feature_values, start), end - start),
            0.0,
            1.0,
        )
        present = graph.add_node("Add", graph.add_node("Mul", fraction, above - below), below)
    else:
        present = feature_values
        missing = 0.0
    return graph.add_node("Where", graph.add_node("IsNaN", feature_values), missing, present)


def _build_block_graph(lowered_model: LoweredModel, n_outputs: int) -> Any:
    """Return the subgraph from a block (rows, used features) to the sum of the terms."""
    graph = GraphBuilder("terseboost_block")
    block = graph.add_input("terseboost_block/values", 0.0, None, len(lowered_model.features))
    columns = graph.add_node("Transpose", block)
    by_kind: dict[type, list[tuple[Factor, int, int]]] = defaultdict(list)
    for term_index, product_term in enumerate(lowered_model.product_terms):
        for factor_index, factor in enumerate(product_term.factors):
            by_kind[type(factor)].append((factor, factor_index, term_index))
    values = []
    factor_indices = []
    term_indices = []
    for entries in by_kind.values():
        factors = [factor for factor, _, _ in entries]
        features = np.searchsorted(lowered_model.features, [factor.feature for factor in factors])
        values.append(
            _add_factor_values(
                graph, lowered_model, factors, graph.add_node("Gather", columns, features)
            )
        )
        factor_indices += [factor_index for _, factor_index, _ in entries]
        term_indices += [term_index for _, _, term_index in entries]
    # A last row of ones pads the shorter products.
    padded = graph.add_node(
        "Pad", graph.add_node("Concat", *values, axis=0), np.array([0, 0, 1, 0]), 1.0
    )
    gather_indices = np.full(
        (max(factor_indices) + 1, len(lowered_model.product_terms)), len(factor_indices)
    )
    gather_indices[factor_indices, term_indices] = range(len(factor_indices))
    products = graph.add_node("Gather", padded, gather_indices[0])
    for indices in gather_indices[1:]:
        products = graph.add_node("Mul", products, graph.add_node("Gather", padded, indices))
    weights = np.array([product_term.weights for product_term in lowered_model.product_terms])
    sums = graph.add_node("Transpose", graph.add_node("MatMul", weights.T, products))
    graph.add_output("terseboost_block/sums", sums, 0.0, None, n_outputs)
    return graph.build()


def _add_scores(graph: GraphBuilder, model: Model) -> str:
    """Add the inputs and the nodes that compute the raw scores, and return the scores' name."""
    lowered_model = lower_model(model)
    features = [*lowered_model.features]
    if model.offset_feature is not None:
        features.append(model.offset_feature)
    values = add_feature_values(graph, model.schema, lowered_model, features)
    if model.offset_feature is None:
        return _add_term_sums(graph, lowered_model, values)
    offset = graph.add_node("Gather", values, [-1], axis=1)
    values = graph.add_node("Slice", values, [0], [-1], [1])
    return graph.add_node("Add", _add_term_sums(graph, lowered_model, values), offset)


def _add_term_sums(graph: GraphBuilder, lowered_model: LoweredModel, values: str) -> str:
    """Return the intercept plus the terms, given `values` of shape (rows, used features)."""
    n_outputs = len(lowered_model.intercept)
    n_rows = graph.add_node("Shape", values, end=1)
    if not lowered_model.product_terms:
        return graph.add_node(
            "Expand", lowered_model.intercept, graph.add_node("Concat", n_rows, [n_outputs], axis=0)
        )

    # Split the rows into equal blocks of at most `max_rows`, and pad the last block.
    n_factors = sum(len(product_term.factors) for product_term in lowered_model.product_terms)
    max_rows = max(_MIN_BLOCK_ROWS, _MAX_BLOCK_ELEMENTS // n_factors)
    n_blocks = graph.add_node("Add", graph.add_node("Div", n_rows, [max_rows]), [1])
    block_size = graph.add_node("Add", graph.add_node("Div", n_rows, n_blocks), [1])
    padding = graph.add_node("Sub", graph.add_node("Mul", n_blocks, block_size), n_rows)
    values = graph.add_node("Pad", values, graph.add_node("Concat", [0, 0], padding, [0], axis=0))
    shape = graph.add_node("Concat", n_blocks, block_size, [len(lowered_model.features)], axis=0)
    blocks = graph.add_node("Reshape", values, shape)
    sums = graph.add_node(
        "Scan", blocks, body=_build_block_graph(lowered_model, n_outputs), num_scan_inputs=1
    )
    sums = graph.add_node("Slice", graph.add_node("Reshape", sums, [-1, n_outputs]), [0], n_rows)
    return graph.add_node("Add", sums, lowered_model.intercept)


def _add_classifier_outputs(graph: GraphBuilder, model: Model, scores: str) -> None:
    outputs = model.outputs
    link = model.link
    labels = np.array(get_python_labels(model.outputs))
    shape = [outputs.count] if outputs.task == "multilabel" else []
    if outputs.task == "multiclass":
        class_indices = graph.add_node("ArgMax", scores, axis=1, keepdims=0)
    else:
        is_second = graph.add_node("Greater", scores, compute_export_cutoff(model))
        class_indices = graph.cast(is_second, 0)
    if outputs.task == "binary":
        class_indices = graph.add_node("Squeeze", class_indices, [1])
        scores = graph.add_node("Concat", graph.add_node("Neg", scores), scores, axis=1)
    graph.add_output(
        "prediction", graph.add_node("Gather", labels, class_indices), labels, "rows", *shape
    )
    offset = [-link.offset, link.offset] if outputs.task == "binary" else link.offset
    logits = graph.add_node(
        "Add", graph.add_node("Mul", scores, float(link.scale)), np.array(offset, np.float64)
    )
    if link.kind != "softmax":
        # log(sigmoid(z)) = min(z, 0) - log(1 + exp(-|z|)), which cannot overflow.
        exponential = graph.add_node("Exp", graph.add_node("Neg", graph.add_node("Abs", logits)))
        softplus_term = graph.add_node("Log", graph.add_node("Add", exponential, 1.0))
        logits = graph.add_node("Sub", graph.add_node("Min", logits, 0.0), softplus_term)
    if link.kind == "logistic":
        probabilities = graph.add_node("Exp", logits)
    else:
        probabilities = graph.add_node("Softmax", logits, axis=1)
    graph.add_output("probabilities", probabilities, 0.0, "rows", max(outputs.count, 2))


def _add_regressor_outputs(graph: GraphBuilder, model: Model, scores: str) -> None:
    count = model.outputs.count
    values = scores
    if model.link.kind == "log":
        values = graph.add_node("Exp", scores)
    elif model.link.kind == "quantile":
        for exponent in range((count - 1).bit_length()):
            shifted_indices = np.maximum(np.arange(count) - 2**exponent, 0)
            values = graph.add_node(
                "Max", values, graph.add_node("Gather", values, shifted_indices, axis=1)
            )
        if np.isfinite([model.link.minimum, model.link.maximum]).any():
            values = graph.add_node(
                "Clip", values, float(model.link.minimum), float(model.link.maximum)
            )
    if model.outputs.flat:
        graph.add_output("prediction", graph.add_node("Squeeze", values, [1]), 0.0, "rows")
    else:
        graph.add_output("prediction", values, 0.0, "rows", count)


def to_onnx(model: Model, options: ExportOptions) -> bytes:
    """Return the serialized ONNX model."""
    graph = GraphBuilder("terseboost")
    scores = _add_scores(graph, model)
    if options.scorecard_classifier:
        graph.add_output("points", graph.cast(graph.add_node("Squeeze", scores, [1]), 0), 0, "rows")
    else:
        if model.outputs.task == "regression":
            _add_regressor_outputs(graph, model, scores)
        else:
            _add_classifier_outputs(graph, model, scores)
        graph.add_output("scores", scores, 0.0, "rows", model.outputs.count)
    helper = graph.onnx.helper
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 4)]
    onnx_model = helper.make_model(
        graph.build(),
        opset_imports=opsets,
        ir_version=9,
        producer_name="terseboost",
        doc_string="\n".join(describe_outputs(model, options.scorecard_classifier)),
    )
    return bytes(onnx_model.SerializeToString())
