"""Runs a graph's wide convolutions in 8-bit integers. Pooling and depthwise layers gain nothing from that."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from openvino import Model, Type, opset13

_FEWEST_CHANNELS = 32
# Without VNNI, products are summed in 16 bits, where weights of a full 8 bits would overflow.
_LARGEST_WEIGHT = 63


def _wide_convolutions(graph: Any) -> dict[str, Any]:
    convolutions = (node for node in graph.get_ordered_ops() if node.get_type_name() == "Convolution")
    return {node.get_friendly_name(): node for node in convolutions if node.get_input_shape(1)[1] >= _FEWEST_CHANNELS}


def range_meter(graph: Any) -> tuple[list[str], Any]:
    """The wide convolutions' names, and a graph that gives the largest input of each."""
    convolutions = _wide_convolutions(graph)
    largest = [opset13.reduce_max(node.input_value(0), [0, 1, 2, 3]) for node in convolutions.values()]
    return list(convolutions), Model(largest, graph.get_parameters())


def quantise(graph: Any, ranges: Mapping[str, float]) -> None:
    """`ranges` has the largest input of each convolution. None is negative, since they all follow a ReLU."""
    # OpenVINO would take the pixels for quantised values too, and pool them in int8, which is slow with three channels.
    graph.get_parameters()[0].set_element_type(Type.f32)
    graph.validate_nodes_and_infer_types()
    convolutions = _wide_convolutions(graph)
    for name, largest in ranges.items():
        inputs, weights = convolutions[name].inputs()
        limits = np.float32(0), np.float32(largest)
        inputs.replace_source_output(opset13.fake_quantize(inputs.get_source_output(), *limits, *limits, 256).output(0))
        values = weights.get_source_output().get_node().get_data()
        step = np.maximum(abs(values).max((1, 2, 3), keepdims=True) / _LARGEST_WEIGHT, np.float32(1e-12))
        whole = opset13.constant(np.rint(values / step).astype(np.int8))
        weights.replace_source_output(opset13.multiply(opset13.convert(whole, np.float32), step).output(0))
