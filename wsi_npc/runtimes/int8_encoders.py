"""int8 for a pretrained encoder, whose layers have a few channels far larger than the rest.

Each channel's range is shared between its values and its weights (SmoothQuant; Xiao and colleagues, 2023), and the
mean error of the rounded weights is taken off the bias.
"""

from typing import Any

import numpy as np

from wsi_npc.geometry import Floats, Pixels
from wsi_npc.machine import threaded_map
from wsi_npc.runtimes import int8
from wsi_npc.runtimes.openvino_core import compile_graph, openvino, opset
from wsi_npc.runtimes.openvino_runtime import OpenVinoRuntime

# For each layer: the least, greatest and mean value of each input channel, as three rows.
Statistics = dict[str, Floats]

_SHARE_MOVED_TO_WEIGHTS = 0.6
_HEADROOM = 1.15
_FINEST_STRIDE = 8  # Earlier layers hold the faint texture of pale tissue, which int8 would round away.
_WORTHWHILE_MULTIPLY_ADDS = 1e9


def _is_convolution(layer: Any) -> bool:
    return bool(layer.get_type_name() == "Convolution")


def _layers(graph: Any) -> dict[str, Any]:
    side = graph.input().shape[1]
    layers = {}
    for node in graph.get_ordered_ops():
        if not int8.multiply_adds(node) or node.input_value(1).get_node().get_type_name() != "Constant":
            continue
        is_linear = node.get_type_name() == "MatMul" and len(node.get_input_shape(1)) == 2
        is_coarse = int8.is_wide_convolution(node) and (node.get_output_shape(0)[2] - 1) * _FINEST_STRIDE < side
        if is_coarse or (is_linear and not node.get_attributes()["transpose_a"]):
            layers[node.get_friendly_name()] = node
    return layers


def _channel_axis(layer: Any) -> int:
    return 1 if _is_convolution(layer) else len(layer.get_input_shape(0)) - 1


def _along(axis: int, dimensions: int, values: Floats) -> Floats:
    return values.astype(np.float32).reshape([-1 if number == axis else 1 for number in range(dimensions)])


def is_worth_quantising(graph: Any) -> bool:
    """A small network spends its time between its layers, where int8 only adds work."""
    return sum(map(int8.multiply_adds, _layers(graph).values())) >= _WORTHWHILE_MULTIPLY_ADDS


def measure_statistics(graph: Any, patches: Pixels) -> Statistics:
    layers, meters = _layers(graph), []
    for layer in layers.values():
        axes = [axis for axis in range(len(layer.get_input_shape(0))) if axis != _channel_axis(layer)]
        for reduce in (opset.reduce_min, opset.reduce_max, opset.reduce_mean):
            meters.append(reduce(layer.input_value(0), axes))
    runtime = OpenVinoRuntime(compile_graph(openvino.Model(meters, graph.get_parameters())))
    readings = [np.stack(per_patch) for per_patch in zip(*threaded_map(runtime, patches[:, None]), strict=True)]
    return {
        name: np.stack([least.min(0), greatest.max(0), mean.mean(0)])
        for name, least, greatest, mean in zip(layers, readings[::3], readings[1::3], readings[2::3], strict=True)
    }


def quantise_encoder(graph: Any, statistics: Statistics, largest_weight: int) -> None:
    int8.take_float_pixels(graph)
    by_input: dict[tuple[str, int, int], list[Any]] = {}
    for layer in _layers(graph).values():
        source = layer.input_value(0)
        key = source.get_node().get_friendly_name(), source.get_index(), _channel_axis(layer)
        by_input.setdefault(key, []).append(layer)
    for layers in by_input.values():
        _quantise_together(layers, statistics[layers[0].get_friendly_name()], largest_weight)


def _is_transposed(layer: Any) -> bool:
    return not _is_convolution(layer) and not layer.get_attributes()["transpose_b"]


def _weights(layer: Any) -> Floats:
    """With output channels first and input channels second."""
    weights: Floats = layer.input_value(1).get_node().get_data()
    return weights.T if _is_transposed(layer) else weights


def _quantise_together(layers: list[Any], statistics: Floats, largest_weight: int) -> None:
    """Layers that read the same values, such as a query, a key and a value, share one rounding of them."""
    least, greatest, mean = statistics
    reach = np.maximum(greatest, -least)
    # A channel that the sample hardly woke may well wake on a slide.
    reach = np.maximum(reach, max(np.median(reach) / 2, reach.max() / 1000, 1e-6))
    strength = np.max([abs(_weights(layer)).swapaxes(0, 1).reshape(len(reach), -1).max(1) for layer in layers], 0)
    strength = np.maximum(strength, max(strength.max() / 1000, 1e-12))
    scale = reach**_SHARE_MOVED_TO_WEIGHTS / strength ** (1 - _SHARE_MOVED_TO_WEIGHTS)

    axis, dimensions = _channel_axis(layers[0]), len(layers[0].get_input_shape(0))
    scaled = opset.multiply(layers[0].input_value(0), _along(axis, dimensions, 1 / scale))
    rounded = int8.quantised_values(scaled, *_limits((least / scale).min(), (greatest / scale).max()))
    for layer in layers:
        weights = _weights(layer)
        weights = weights * _along(1, weights.ndim, scale)
        whole, step = int8.rounded_weights(weights, largest_weight)
        lost = ((weights - whole * step) * _along(1, weights.ndim, mean / scale)).reshape(len(weights), -1).sum(1)
        if _is_transposed(layer):
            whole, step = whole.T, step.T
        layer.input(0).replace_source_output(rounded)
        layer.input(1).replace_source_output(int8.weights_node(whole, step))
        readers = list(layer.output(0).get_target_inputs())
        corrected = opset.add(layer, _along(axis, dimensions, lost)).output(0)
        for reader in readers:
            reader.replace_source_output(corrected)


def _limits(least: float, greatest: float) -> tuple[float, float]:
    """With headroom, and with zero exactly on one of the 256 levels."""
    low, high = _HEADROOM * min(least, 0), _HEADROOM * max(greatest, 1e-6)
    step = (high - low) / 255
    low = round(low / step) * step
    return low, low + 255 * step
