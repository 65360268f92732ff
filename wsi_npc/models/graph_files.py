"""Saving an ONNX graph of any size, without a trace of the machine that made it."""

from pathlib import Path

import onnx_ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

# One ONNX file holds 2 GiB at most. Larger weights go in a second file, which a runtime maps into memory.
LARGEST_WHOLE_GRAPH = 2**30


def weights_of(model: onnx_ir.Model) -> list[onnx_ir.TensorProtocol]:
    return [value.const_value for value in model.graph.initializers.values() if value.const_value is not None]


def save_graph(model: onnx_ir.Model, path: Path) -> None:
    ClearMetadataAndDocStringPass()(model)  # an exporter notes each node's stack trace
    is_large = sum(tensor.nbytes for tensor in weights_of(model)) > LARGEST_WHOLE_GRAPH
    onnx_ir.save(model, path, external_data=f"{path.name}.data" if is_large else None)
