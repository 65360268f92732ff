"""Encoders by name, file and folder."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from networks import build

from wsi_npc import InputError
from wsi_npc.files import write_json
from wsi_npc.models.encoders.encoder import build_encoder
from wsi_npc.models.encoders.loading import load_encoder
from wsi_npc.models.export import export_weights


def save_repository(folder, network, config, weights="model.safetensors"):
    write_json(Path(folder, "config.json"), config)
    save = safetensors.torch.save_file if weights.endswith("safetensors") else torch.save
    save(network.state_dict(), Path(folder, weights))


def test_the_same_weights_are_the_same_encoder_from_a_file_a_folder_or_our_own_model():
    source, images = timm.create_model("test_resnet").eval(), torch.rand(2, 3, 64, 64)
    statistics = {"mean": [0.1] * 3, "std": [0.2] * 3}
    save_repository("plain", source, {"architecture": "test_resnet"}, "pytorch_model.bin")
    save_repository("private", source, {"architecture": "test_resnet", "pretrained_cfg": statistics})
    from_file = load_encoder(["test_resnet"], 64, weights=["private/model.safetensors"])
    assert from_file.identity() == load_encoder(["plain"], 64).identity() != load_encoder(["plain"], 96).identity()

    from_folder = load_encoder(["local-dir:private"], 64)
    source.reset_classifier(0)
    torch.testing.assert_close(from_folder(images), source((images - 0.1) / 0.2))
    assert from_folder.identity() != from_file.identity() and "private" not in from_folder.spec.model_dump_json()
    shutil.rmtree("private")
    assert build_encoder(from_folder.spec).width == from_folder.width

    export_weights(torch.nn.ModuleDict({"backbones": from_folder}), Path("ours.safetensors"))
    assert load_encoder(["test_resnet"], 64, weights=["ours.safetensors"]).identity() == from_folder.identity()


def test_weights_that_do_not_fit_in_full_are_refused():
    export_weights(build("dsr-vgg"), Path("dsr.safetensors"))
    torch.save(timm.create_model("test_vit", depth=7).state_dict(), "deeper.pth")
    torch.save({"model": Path("an object")}, "pickled.pth")
    for name, file, cause in [
        ("test_resnet", "dsr.safetensors", "lacks"),
        ("dsr-vgg-plain-conv", "dsr.safetensors", r"is \(64, 3, 1, 1\)"),
        ("dsr-vgg-no-shortcut", "dsr.safetensors", "too many"),
        ("test_vit", "deeper.pth", "too many"),
        ("dsr-vgg", "pickled.pth", "other than weights"),
        ("no-such-net", "", "Unknown model"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_encoder([name], 160, weights=[file])
