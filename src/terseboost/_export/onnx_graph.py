"""Building an ONNX graph node by node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._extras import import_extra


class GraphBuilder:
    """Accumulates the nodes, constants, inputs and outputs of an ONNX graph."""

    def __init__(self, name: str) -> None:
        self.onnx = import_extra("onnx", "onnx")
        self._name = name
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def make_tensor(self, values: Any, name: str | None = None) -> Any:
        array = np.asarray(values)
        return self.onnx.numpy_helper.from_array(
            array.astype(object) if array.dtype.kind == "U" else array, name
        )

    def add_node(
        self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any
    ) -> str:
        """Add a node and return its output's name. Inputs that are not names become constants."""
        input_names = []
        for value in inputs:
            if isinstance(value, str):
                input_names.append(value)
            else:
                constant = self.make_tensor(value, f"{self._name}/constant{len(self._constants)}")
                self._constants.append(constant)
                input_names.append(constant.name)
        name = name or f"{self._name}/node{len(self._nodes)}"
        self._nodes.append(self.onnx.helper.make_node(operator, input_names, [name], **attributes))
        return name

    def cast(self, value: str, example: Any) -> str:
        """Cast `value` to the data type of `example`."""
        return self.add_node("Cast", value, to=self.make_tensor(example).data_type)

    def _declare(self, name: str, example: Any, shape: Sequence[Any]) -> Any:
        return self.onnx.helper.make_tensor_value_info(
            name, self.make_tensor(example).data_type, shape
        )

    def add_input(self, name: str, example: Any, *shape: Any) -> str:
        self._inputs.append(self._declare(name, example, shape))
        return name

    def add_output(self, name: str, value: str, example: Any, *shape: Any) -> None:
        while any(graph_input.name == name for graph_input in self._inputs):
            name += "_"
        self._outputs.append(
            self._declare(self.add_node("Identity", value, name=name), example, shape)
        )

    def build(self) -> Any:
        return self.onnx.helper.make_graph(
            self._nodes, self._name, self._inputs, self._outputs, self._constants
        )
