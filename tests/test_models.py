"""The networks, and their export."""

import copy
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from networks import build, noise, on_openvino

from wsi_npc.evaluation.grad_cam import grad_cam
from wsi_npc.models import graph_files
from wsi_npc.models.complexity import count_gmac
from wsi_npc.models.encoders.catalogue import DSR_VGG_VARIANTS
from wsi_npc.models.encoders.dsr_vgg import ConvNorm
from wsi_npc.runtimes.torch_runtime import TorchRuntime


@pytest.mark.parametrize(
    ("name", "classes", "parameters", "gmac"),
    [
        ("dsr-vgg", 4, 528_424, 0.274),
        ("dsr-vgg", 9, 530_989, 0.274),
        ("dsr-vgg-no-shortcut", 4, 270_248, 0.222),
        ("dsr-vgg-plain-conv", 4, 2_551_556, 1.930),
    ],
)
def test_published_sizes(name, classes, parameters, gmac):
    model = build(name, classes)
    assert (model.parameter_count(), round(count_gmac(model, 224), 3)) == (parameters, gmac)


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("vgg16", 134.30),
        ("shufflenet-v2", 1.27),
        ("mobilenet-v2", 2.24),
        ("efficientnet-b0", 4.03),
        ("swin-t", 27.53),
        ("convnext-t", 27.83),
    ],
)
def test_baselines_have_their_published_sizes(name, millions):
    with torch.device("meta"):
        assert build(name, classes=9).parameter_count() / 1e6 == pytest.approx(millions, abs=0.011)


def test_folded_normalisation_trains_like_the_plain_layers():
    torch.manual_seed(0)
    folded = ConvNorm(3, 16, 1, pooled=True).double()
    plain, images, target = (
        copy.deepcopy(folded),
        torch.rand(4, 3, 151, 151).double(),
        torch.rand(4, 16, 75, 75).double(),
    )
    outcomes = []
    for layer, forward in ((folded, folded), (plain, lambda x: plain.pool(plain.norm(plain.conv(x))))):
        x = images.clone().requires_grad_()
        output = forward(x)
        gradients = torch.autograd.grad(
            (output * target).square().sum(), [x, layer.conv.weight, *layer.norm.parameters()]
        )
        outcomes.append([output, *gradients, layer.norm.running_mean, layer.norm.running_var])
    torch.testing.assert_close(*outcomes)


NASNET = pytest.param(
    "nasnet-mobile", marks=pytest.mark.skipif(not find_spec("keras"), reason="needs the nasnet extra")
)


@pytest.mark.parametrize("name", ["shufflenet-v2", "test_convnext+test_efficientnet", "test_vit", NASNET])
def test_other_backbones_run_the_same_on_openvino_and_have_grad_cam(name):
    torch.manual_seed(0)
    model, patches = build(name, size=96), noise(2, 96)
    (_, exported), (_, reference) = on_openvino(model)(patches), TorchRuntime(model, "cpu")(patches)
    np.testing.assert_allclose(exported, reference, rtol=1e-2, atol=1e-4)
    assert max(grad_cam(model, patches[0], label).std() for label in range(4)) > 0


def test_each_backbone_has_its_own_normalisation():
    xception, dsr_vgg = build("xception+dsr-vgg", size=96).encoder
    assert (xception.normalisation.mean, dsr_vgg.normalisation.mean) == ([0.5] * 3, [0.485, 0.456, 0.406])


@pytest.mark.parametrize("name", DSR_VGG_VARIANTS)
def test_the_exported_graph_equals_the_network_at_an_odd_size(name):
    torch.manual_seed(0)
    model, patches = build(name, size=75), noise(4, 75)
    torch.optim.swa_utils.update_bn([torch.from_numpy(patches)], model)
    assert all(norm.running_mean.any() for norm in model.modules() if isinstance(norm, torch.nn.BatchNorm2d))
    np.testing.assert_allclose(on_openvino(model)(patches)[1], TorchRuntime(model, "cpu")(patches)[1], atol=0.02)
    assert not re.search(rb"\.py\b", Path("model.onnx").read_bytes())


def test_weights_too_large_for_one_file_go_in_a_second(monkeypatch):
    monkeypatch.setattr(graph_files, "LARGEST_WHOLE_GRAPH", 1000)
    model, patches = build("test_resnet", size=32), noise(2, 32)
    np.testing.assert_allclose(on_openvino(model)(patches)[1], TorchRuntime(model, "cpu")(patches)[1], atol=1e-4)
    assert Path("model.onnx").stat().st_size < Path("model.onnx.data").stat().st_size / 10
