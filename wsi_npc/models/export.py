"""A model as files: its weights, and the ONNX graph that a CPU runs."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnx_ir
import safetensors.torch
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from wsi_npc.errors import InputError
from wsi_npc.models.classifier import Classifier

# One ONNX file holds 2 GiB at most. Larger weights go in a second file, which a runtime maps into memory.
LARGEST_WHOLE_GRAPH = 2**30


def export_weights(model: nn.Module, path: Path) -> None:
    tensors = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    path.write_bytes(safetensors.torch.save(tensors))


def export_classifier(model: Classifier, path: Path) -> None:
    rewritten = Classifier(model.encoder.for_export(), model.head)
    export_graph(rewritten, model.encoder.size, ["logits", "features"], path)


def export_graph(network: nn.Module, size: int, outputs: list[str], path: Path) -> None:
    """A graph from `patches`, for one uint8 patch at a time, which is the fastest batch size on a CPU."""
    example = (torch.zeros(1, size, size, 3, dtype=torch.uint8),)
    options: dict[str, Any] = {"input_names": ["patches"], "output_names": outputs, "opset_version": 18}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        try:
            program: Any = torch.onnx.export(network.eval(), example, dynamo=True, verbose=False, **options)
        except torch.onnx.OnnxExporterError as error:
            reason = str(error.__cause__ or error).strip().partition("\n")[0][:200]
            raise InputError(
                f"This network cannot be exported to ONNX, which a CPU runs ({reason}). Choose another."
            ) from error
    ClearMetadataAndDocStringPass()(program.model)  # each node notes its stack trace, with this machine's paths
    size_of_weights = sum(value.nbytes for value in network.state_dict().values())
    onnx_ir.save(
        program.model, path, external_data=f"{path.name}.data" if size_of_weights > LARGEST_WHOLE_GRAPH else None
    )
