"""A network as the ONNX graph that a CPU runs."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from wsi_npc.errors import InputError
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.graph_files import save_graph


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
    save_graph(program.model, path)
