"""Someone else's ONNX graph, given our input and output: one uint8 patch in, logits out."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from wsi_npc.errors import InputError
from wsi_npc.models.foreign.config import CONFIG, ForeignConfig

_FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_RESHAPING = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_OLDEST_OPSET = 7  # the first in which arithmetic broadcasts
_WEIGHTS_NEED_NOT_BE_INPUTS = 4  # an IR version


def read_onnx(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except Exception as error:  # protobuf and the checks of external data each have their own types
        raise InputError(f"{path} is not a whole ONNX model ({error}). Copy it again, with any data file.") from error
    if not model.graph.output:
        raise InputError(f"{path} is not a whole ONNX model: it has no output. Copy it again.")
    if any(not opset.domain and opset.version < _OLDEST_OPSET for opset in model.opset_import):
        raise InputError(f"{path} is too old. Export it again with opset {_OLDEST_OPSET} or later.")
    return model


def last_operation(model: onnx.ModelProto) -> str:
    """The one that computes the first output, whatever reshapes it afterwards."""
    value = model.graph.output[0].name
    for node in reversed(model.graph.node):
        if value in node.output:
            if node.op_type not in _RESHAPING:
                return str(node.op_type)
            value = node.input[0]
    return ""


class _Chain:
    """Nodes that each take the last one's output."""

    def __init__(self, start: str, prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.last, self._prefix = start, prefix

    def constant(self, value: np.ndarray) -> str:
        name = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value)))
        return name

    def add(self, operation: str, *others: str, output: str = "", **attributes: Any) -> None:
        output = output or f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operation, [self.last, *others], [output], **attributes))
        self.last = output


def wrapped(source: onnx.ModelProto, config: ForeignConfig, name: str, *, gives_probabilities: bool) -> onnx.ModelProto:
    """The first output is taken for the classes' scores. `name` is for messages."""
    model = compose.add_prefix(source, "original/")
    graph, size = model.graph, config.input_size
    before = _transform(_image_input(graph, name), config, name)

    after = _Chain(graph.output[0].name, "scores")
    after.add("Cast", to=TensorProto.FLOAT)
    after.add("Reshape", after.constant(np.array([1, 1 if config.num_classes == 1 else -1], np.int64)))
    if config.num_classes == 1 and gives_probabilities:  # p becomes 1 − p and p
        after.add("Mul", after.constant(np.array([[-1, 1]], np.float32)))
        after.add("Add", after.constant(np.array([[1, 0]], np.float32)))
    elif config.num_classes == 1:  # softmax over 0 and a logit is the logit's sigmoid
        after.add("Mul", after.constant(np.array([[0, 1]], np.float32)))
    if gives_probabilities:
        after.add("Add", after.constant(np.array(1e-30, np.float32)))
        after.add("Log")
    after.add("Identity", output="logits")

    nodes = [*before.nodes, *graph.node, *after.nodes]
    for field in ("node", "input", "output", "value_info"):
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.input.append(helper.make_tensor_value_info("patches", TensorProto.UINT8, [1, size, size, 3]))
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, None]))
    model.ir_version = max(model.ir_version, _WEIGHTS_NEED_NOT_BE_INPUTS)
    return model


def _image_input(graph: onnx.GraphProto, name: str) -> onnx.ValueInfoProto:
    weights = {tensor.name for tensor in graph.initializer}
    inputs: list[onnx.ValueInfoProto] = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in _FLOAT_TYPES:
        raise InputError(f"{name} must take one input, a batch of normalised images in floats. Export it so.")
    return inputs[0]


def _transform(image: onnx.ValueInfoProto, config: ForeignConfig, name: str) -> _Chain:
    size, tensor = config.input_size, image.type.tensor_type
    stated = [max(dimension.dim_value, 0) or None for dimension in tensor.shape.dim] or [None] * 4

    def takes(*shape: int) -> bool:
        return len(stated) == 4 and all(theirs in (None, ours) for theirs, ours in zip(stated, shape, strict=True))

    channels_last = stated[-1] == 3 and takes(1, size, size, 3)
    if not channels_last and not takes(1, 3, size, size):
        shape = " × ".join(str(length or "any") for length in stated)
        raise InputError(
            f"{name} takes {shape}, but {CONFIG} gives it one patch of {size} px. "
            "Correct Resize or patch_size_pixels, or export it with a batch of 1."
        )
    chain, colours = _Chain("patches", "transform"), (1, 1, 1, 3) if channels_last else (1, 3, 1, 1)
    chain.add("Cast", to=TensorProto.FLOAT)
    if not channels_last:
        chain.add("Transpose", perm=[0, 3, 1, 2])
    chain.add("Div", chain.constant(np.array(255, np.float32)))
    chain.add("Sub", chain.constant(np.array(config.normalisation.mean, np.float32).reshape(colours)))
    chain.add("Div", chain.constant(np.array(config.normalisation.std, np.float32).reshape(colours)))
    chain.add("Cast", to=tensor.elem_type, output=image.name)
    return chain
