"""Small networks, and the runtimes that run them."""

from pathlib import Path

import numpy as np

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


def cosines(ours, theirs):
    return (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1) / np.linalg.norm(theirs, axis=1)
