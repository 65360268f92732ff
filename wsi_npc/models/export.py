"""A model as files: its weights, and the ONNX graph that a CPU runs."""

import contextlib
import copy
import io
import warnings
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from wsi_npc.errors import InputError
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.dsr_vgg import ConvNorm, DsrVggEncoder


class RunningMaximum(nn.Module):
    """A pointwise layer and its 2 × 2 pooling, without the wide image between them, which is 13 MB in the first block.

    The layer is linear and max(a, b) = b + relu(a − b), so the differences are taken on its few input channels.
    """

    def __init__(self, layer: ConvNorm) -> None:
        super().__init__()
        self.conv = fuse_conv_bn_eval(layer.conv, layer.norm)
        steps = torch.eye(4) - torch.ones(3).diag(1)
        self.steps = [step.view(1, 1, 2, 2).repeat(self.conv.in_channels, 1, 1, 1) for step in steps]

    def forward(self, x: Tensor) -> Tensor:
        *differences, last = (functional.conv2d(x, step, stride=2, groups=self.conv.in_channels) for step in self.steps)
        lead = functional.conv2d(differences[0], self.conv.weight).relu()
        for difference in differences[1:]:
            lead = (functional.conv2d(difference, self.conv.weight) + lead).relu()
        pooled: Tensor = self.conv(last) + lead
        return pooled


def _rewritten(model: Classifier) -> Classifier:
    if not any(isinstance(module, DsrVggEncoder) for module in model.modules()):
        return model
    model = copy.deepcopy(model)
    for encoder in [module for module in model.modules() if isinstance(module, DsrVggEncoder)]:
        first: Any = encoder.blocks[0]
        if first.depthwise:
            first.main = RunningMaximum(first.main)
    return model


def export_weights(model: Classifier) -> bytes:
    return safetensors.torch.save(
        {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    )


def export_onnx(model: Classifier, size: int) -> bytes:
    """A graph for one patch at a time, which is the fastest batch size on a CPU."""
    model, example = _rewritten(model.eval()).eval(), (torch.zeros(1, size, size, 3, dtype=torch.uint8),)
    options: dict[str, Any] = {"input_names": ["patches"], "output_names": ["logits", "features"], "opset_version": 18}
    # Where the tracing exporter fails, its log would print the whole graph.
    with warnings.catch_warnings(), mock.patch.object(torch._C, "_jit_onnx_log"):
        warnings.simplefilter("ignore")
        # The tracing exporter takes a fraction of a second where the newer one takes ten, but knows fewer operations.
        with contextlib.suppress(RuntimeError):
            graph: Any = io.BytesIO()
            torch.onnx.export(model, example, graph, dynamo=False, **options)
            return bytes(graph.getvalue())
        try:
            program: Any = torch.onnx.export(model, example, dynamo=True, verbose=False, **options)
        except RuntimeError as error:
            raise InputError("This model cannot be exported to ONNX, which a CPU runs. Choose another.") from error
    return bytes(program.model_proto.SerializeToString())
