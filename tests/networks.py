"""Small networks, and the runtimes that run them."""

from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from wsi_npc.files import write_json
from wsi_npc.models.classifier import Classifier
from wsi_npc.models.encoders.loading import load_encoder
from wsi_npc.models.export import export_classifier
from wsi_npc.runtimes.openvino_runtime import OpenVinoBackend
from wsi_npc.runtimes.runtime import EXACT


def build(name, classes=4, size=224):
    return Classifier.on(load_encoder(name.split("+"), size, pretrained=False), classes).eval()


def on_openvino(model):
    export_classifier(model, Path("model.onnx"))
    return OpenVinoBackend(Path("model.onnx")).runtime(EXACT)


def noise(count, size):
    return np.random.default_rng(0).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def save_repository(folder, network, config, weights="model.safetensors"):
    write_json(Path(folder, "config.json"), config)
    save = safetensors.torch.save_file if weights.endswith("safetensors") else torch.save
    save(network.state_dict(), Path(folder, weights))
