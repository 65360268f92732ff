import copy
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import read_json

import wsi_npc
from wsi_npc import InputError, PatchSet, Store
from wsi_npc.evaluation.complexity import count_gmac
from wsi_npc.evaluation.grad_cam import grad_cam
from wsi_npc.files import digest, write_json
from wsi_npc.models.backbones import build_backbone
from wsi_npc.models.card import DSR_VGG_VARIANTS, RANGES, Architecture, read_card
from wsi_npc.models.classifier import build_classifier, load_classifier
from wsi_npc.models.dsr_vgg import ConvNorm
from wsi_npc.models.export import export_onnx
from wsi_npc.runtimes.openvino_runtime import OpenVinoRuntime, measure_ranges
from wsi_npc.runtimes.predictor import Predictor
from wsi_npc.runtimes.torch_runtime import TorchRuntime


def build(name, classes=4, size=224):
    return build_classifier(Architecture(backbones=name.split("+"), hidden=0, dropout=0.2, input_size=size), classes)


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


@pytest.mark.parametrize("name", ["shufflenet-v2", "mobilenet+test_efficientnet", "test_vit", "test_convnext", NASNET])
def test_other_backbones_run_the_same_on_openvino_and_have_grad_cam(name):
    torch.manual_seed(0)
    model, patches = (
        build(name, size=96).eval(),
        np.random.default_rng(0).integers(256, size=(2, 96, 96, 3), dtype=np.uint8),
    )
    exported, reference = (
        OpenVinoRuntime(export_onnx(model, 96))(patches),
        TorchRuntime(model, "cpu")(patches),
    )
    np.testing.assert_allclose(exported[1], reference[1], rtol=1e-2, atol=1e-4)
    assert max(grad_cam(model, patches[0], label).std() for label in range(4)) > 0


def test_each_backbone_has_its_own_normalisation():
    assert build_backbone("xception", 96).mean.flatten().tolist() == [0.5] * 3
    assert build_backbone("dsr-vgg", 96).mean.flatten().tolist() == pytest.approx([0.485, 0.456, 0.406])


def test_weights_come_from_a_file_or_folder_and_are_never_random():
    source = timm.create_model("test_resnet")
    Path("hub").mkdir()
    safetensors.torch.save_file(source.state_dict(), "hub/model.safetensors")
    write_json(
        Path("hub/config.json"),
        {"architecture": "test_resnet", "pretrained_cfg": {"classifier": "fc", "mean": [0.1] * 3, "std": [0.2] * 3}},
    )
    from_file = build_backbone("test_resnet", 64, pretrained=True, weights=Path("hub/model.safetensors"))
    from_folder = build_backbone("local-dir:hub", 64, pretrained=True)
    assert torch.equal(from_file.network.layer1[0].conv1.weight, source.layer1[0].conv1.weight)
    assert torch.equal(
        from_folder.network.layer1[0].conv1.weight, source.layer1[0].conv1.weight
    ) and from_folder.mean.max() == pytest.approx(0.1)
    with pytest.raises(InputError, match="pretrained weights"):
        build_backbone("test_efficientnet", 64, pretrained=True, weights=Path("hub/model.safetensors"))
    shutil.rmtree("hub")
    assert build_backbone("local-dir:hub", 64, hub_config=from_folder.hub_config).width == from_folder.width
    with pytest.raises(InputError, match="Unknown model"):
        build_backbone("no-such-net", 64, pretrained=True)


def test_the_saved_model_gives_one_answer_and_names_nobody(cohort):
    folder, patches = cohort / "model", PatchSet(Store(cohort / "patches.zarr")).read(range(0, 600, 20))
    logits = TorchRuntime(load_classifier(folder, read_card(folder)), "cpu")(patches)[0]
    np.testing.assert_allclose(
        Predictor(folder, "fp32").scorer()(patches).probabilities, torch.tensor(logits).softmax(1), atol=1e-3
    )
    assert not any(name in (folder / "model.json").read_text() for name in ('"s0"', '"000"', "east"))
    assert read_json(folder / "model.json")["synthetic"]


def test_close_calls_in_bf16_are_redone_and_a_bad_runtime_is_not_used(cohort):
    folder, patches = cohort / "model", PatchSet(Store(cohort / "patches.zarr"))
    predictor = Predictor(folder, "auto", "cpu")
    halved = TorchRuntime(load_classifier(folder, predictor.card), "cpu", torch.bfloat16)
    first, second = (patches.read(np.flatnonzero(patches.labels == label)[20:22]) for label in (2, 3))
    shares, dither = np.linspace(0, 1, 30), np.random.default_rng(0).random(first[0].shape)
    for _ in range(2):  # the second pass closes in on where the label changes
        blends = np.stack([first[0] * s + second[0] * (1 - s) + dither * 0.99 for s in shares]).astype(np.uint8)
        exact = predictor.scorer()(blends).probabilities
        change = np.flatnonzero(np.diff(exact.argmax(1)))[0]
        shares = np.r_[0, np.linspace(shares[change], shares[change + 1], 30), 1]
    predictor._reductions, predictor._runtime = ["bf16"], lambda name: halved
    scorer = predictor.scorer(len(patches), patches.read)
    mixed, ranked = scorer(blends).probabilities, np.sort(exact)
    close = ranked[:, -1] < 1.05 * ranked[:, -2]
    assert scorer.precision == "bf16" and close.any() and (mixed != exact).any()
    assert (mixed.argmax(1) == exact.argmax(1)).all() and (mixed[close] == exact[close]).all()
    predictor._runtime = lambda name: lambda batch: halved(255 - batch)
    assert predictor.scorer(len(patches), patches.read).precision == "fp32"


def test_int8_keeps_every_label_and_is_not_used_where_it_disagrees(cohort):
    shutil.copytree(cohort / "model", "model")
    patches = PatchSet(Store(cohort / "patches.zarr"))
    pixels, predictor = patches.read(range(0, len(patches), 3)), Predictor("model", "auto", "cpu")
    scorer = predictor.scorer(len(patches), patches.read)
    exact, reduced = predictor.scorer()(pixels).probabilities, scorer(pixels).probabilities
    assert "int8" in scorer.precision and 0 < abs(reduced - exact).max() < 0.1
    assert (reduced.argmax(1) == exact.argmax(1)).all()

    write_json(Path("model", RANGES), {name: top / 50 for name, top in read_json(Path("model", RANGES)).items()})
    with pytest.raises(InputError, match=RANGES):
        wsi_npc.classify(cohort / "unseen")
    for ranges in ({RANGES: digest(Path("model", RANGES).read_bytes())}, {}):
        digests = {name: value for name, value in predictor.card.file_digests.items() if name != RANGES}
        predictor.card.model_copy(update={"file_digests": digests | ranges}).write(Path("model"))
        assert "int8" not in Predictor("model", "auto", "cpu").scorer(len(patches), patches.read).precision


@pytest.mark.parametrize("name", DSR_VGG_VARIANTS)
def test_the_exported_graph_equals_the_network_at_an_odd_size(name):
    torch.manual_seed(0)
    model, patches = build(name, size=75), torch.randint(256, (4, 75, 75, 3), dtype=torch.uint8)
    torch.optim.swa_utils.update_bn([patches], model)
    assert all(norm.running_mean.any() for norm in model.modules() if isinstance(norm, torch.nn.BatchNorm2d))
    onnx, reference = export_onnx(model, 75), TorchRuntime(model, "cpu")(patches.numpy())[1]
    np.testing.assert_allclose(OpenVinoRuntime(onnx)(patches.numpy())[1], reference, atol=0.02)
    reduced = OpenVinoRuntime(onnx, int8_ranges=measure_ranges(onnx, patches.numpy()))(patches.numpy())[1]
    assert np.corrcoef(reduced.ravel(), reference.ravel())[0, 1] > 0.5


def test_a_damaged_model_is_refused(cohort):
    shutil.copytree(cohort / "model", "model")
    Path("model/model.onnx").write_bytes(b"")
    with pytest.raises(InputError, match=r"model\.onnx"):
        wsi_npc.classify(cohort / "unseen")
    write_json(Path("model/model.json"), {"format_version": 99})
    with pytest.raises(InputError, match="newer"):
        wsi_npc.info("model")
