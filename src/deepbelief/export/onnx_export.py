"""Conversion of export steps to an ONNX graph, by tracing their formulas on symbolic tensors."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, partialmethod

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from deepbelief.exceptions import InputError
from deepbelief.export.ops import ExportStep, Tensor

_OPSET_VERSION = 17
_IR_VERSION = 8
_MAX_CONTENT_BYTES = 2**31 - 2**24
"""Protocol Buffers' limit of 2 GiB, minus a reserve for the nodes of the graph."""


class _SymbolicTensor:
    """A named value in `graph`, whose operators append nodes to it."""

    def __init__(self, graph: _GraphBuilder, name: str) -> None:
        self.graph = graph
        self.name = name

    def __add__(self, other: _SymbolicTensor) -> _SymbolicTensor:
        return self.graph.add_node("Add", self, other)

    def __sub__(self, other: _SymbolicTensor) -> _SymbolicTensor:
        return self.graph.add_node("Sub", self, other)

    def __mul__(self, other: _SymbolicTensor) -> _SymbolicTensor:
        return self.graph.add_node("Mul", self, other)

    def __truediv__(self, other: _SymbolicTensor) -> _SymbolicTensor:
        return self.graph.add_node("Div", self, other)

    def __matmul__(self, other: _SymbolicTensor) -> _SymbolicTensor:
        return self.graph.add_node("MatMul", self, other)

    @cached_property
    def T(self) -> _SymbolicTensor:
        return self.graph.add_node("Transpose", self)


class _GraphBuilder:
    """Implements `Ops` by recording ONNX nodes."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> _SymbolicTensor:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return _SymbolicTensor(self, name)

    def add_node(
        self, op_type: str, *inputs: _SymbolicTensor, **attributes: int
    ) -> _SymbolicTensor:
        name = f"{op_type.lower()}{len(self.nodes)}"
        input_names = [tensor.name for tensor in inputs]
        self.nodes.append(helper.make_node(op_type, input_names, [name], **attributes))
        return _SymbolicTensor(self, name)

    asinh = partialmethod(add_node, "Asinh")
    erf = partialmethod(add_node, "Erf")
    exp = partialmethod(add_node, "Exp")
    sigmoid = partialmethod(add_node, "Sigmoid")
    softplus = partialmethod(add_node, "Softplus")
    tanh = partialmethod(add_node, "Tanh")
    maximum = partialmethod(add_node, "Max")
    minimum = partialmethod(add_node, "Min")

    def softmax(self, x: _SymbolicTensor, axis: int) -> _SymbolicTensor:
        return self.add_node("Softmax", x, axis=axis)

    def sum(self, x: _SymbolicTensor, axis: int) -> _SymbolicTensor:
        return self.add_node("ReduceSum", x, self.add_constant([axis], np.int64), keepdims=0)

    def unsqueeze(self, x: _SymbolicTensor, axis: int) -> _SymbolicTensor:
        return self.add_node("Unsqueeze", x, self.add_constant([axis], np.int64))

    def concat(self, tensors: Sequence[_SymbolicTensor], axis: int) -> _SymbolicTensor:
        return self.add_node("Concat", *tensors, axis=axis)


def _make_matrix_info(name: str, n_columns: int) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", n_columns])


def _check_model_size(steps: Sequence[ExportStep], properties: Mapping[str, str]) -> None:
    """Raise `InputError` if the arrays of `steps` and `properties` exceed `_MAX_CONTENT_BYTES`."""
    n_values = sum(array.size for step in steps for array in step.arrays)
    n_bytes = n_values * np.dtype(np.float32).itemsize + sum(map(len, properties.values()))
    if n_bytes > _MAX_CONTENT_BYTES:
        raise InputError(
            f"The model requires {n_bytes / 2**30:.2f} GiB, but an ONNX file is limited to 2 GiB. "
            "Train a model with fewer units, or convert it with the method to_torch."
        )


def serialize_onnx_model(
    steps: Sequence[ExportStep], metadata: Mapping[str, Sequence[object]]
) -> bytes:
    """Return the contents of an ONNX file that applies `steps` to a float32 matrix.

    `metadata["inputs"]` and `metadata["outputs"]` hold the column names. Each entry of `metadata`
    is stored in the file as a JSON list.
    """
    properties = {key: json.dumps(list(values)) for key, values in metadata.items()}
    _check_model_size(steps, properties)
    builder = _GraphBuilder()
    x: Tensor = _SymbolicTensor(builder, "input")
    for step in steps:
        x = step.formula(builder, x, *map(builder.add_constant, step.arrays))
    builder.nodes[-1].output[0] = "output"
    graph = helper.make_graph(
        builder.nodes,
        name="deepbelief",
        inputs=[_make_matrix_info("input", len(metadata["inputs"]))],
        outputs=[_make_matrix_info("output", len(metadata["outputs"]))],
        initializer=builder.constants,
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET_VERSION)],
        ir_version=_IR_VERSION,
        producer_name="deepbelief",
    )
    helper.set_model_props(model, properties)
    return model.SerializeToString()
