"""Saving an ONNX graph of any size, without a trace of the machine that made it."""

from pathlib import Path

import onnx_ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, RemoveUnusedNodesPass

from wsi_npc.geometry import Floats

# One ONNX file holds 2 GiB at most. Larger weights go in a second file, which a runtime maps into memory.
LARGEST_WHOLE_GRAPH = 2**30


def weights_of(model: onnx_ir.Model) -> list[onnx_ir.TensorProtocol]:
    return [value.const_value for value in model.graph.initializers.values() if value.const_value is not None]


def save_graph(model: onnx_ir.Model, path: Path) -> None:
    ClearMetadataAndDocStringPass()(model)  # an exporter notes each node's stack trace
    is_large = sum(tensor.nbytes for tensor in weights_of(model)) > LARGEST_WHOLE_GRAPH
    onnx_ir.save(model, path, external_data=f"{path.name}.data" if is_large else None)


def replace_last_layer(source: Path, target: Path, weight: Floats, bias: Floats) -> None:
    """Copy one of our graphs, with another linear layer to give its logits. The other nodes keep their names."""
    model = onnx_ir.load(source)
    logits = model.graph.outputs[0]
    last = logits.producer()
    assert last is not None and last.op_type == "Gemm"
    last.resize_inputs(1)
    RemoveUnusedNodesPass()(model)
    last.resize_inputs(3)
    for place, (name, values) in enumerate({"head.last.weight": weight, "head.last.bias": bias}.items(), 1):
        tensor = onnx_ir.tensor(values, name=name)
        value = onnx_ir.val(name, tensor.dtype, values.shape, const_value=tensor)
        model.graph.register_initializer(value)
        last.replace_input_with(place, value)
    last.attributes["transB"] = onnx_ir.AttrInt64("transB", 1)
    logits.shape = onnx_ir.Shape([1, len(bias)])
    save_graph(model, target)
