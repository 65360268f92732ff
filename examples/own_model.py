"""Your own network: register it with timm, and it trains, evaluates and classifies like any other."""

from timm.models import register_model
from torch import nn

import wsi_npc


@register_model
def tiny_net(pretrained=False, **options):
    """Returns a network that maps normalised images to a feature vector; wsi-npc adds the head."""
    layers = [nn.Conv2d(3, 16, 5, 2), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.BatchNorm2d(32)]
    network = nn.Sequential(*layers, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network.pretrained_cfg = {"mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
    return network


card = wsi_npc.train(out="tiny-model", changes={"model": "tiny_net", "pretrained": False}, epochs=3)
# On a CPU the model runs from its ONNX file, so `wsi-npc classify --model tiny-model` needs none of this script.
metrics = wsi_npc.evaluate(out="tiny-evaluation", model="tiny-model")
print(f"{card.parameters} parameters, balanced accuracy: {metrics['balanced_accuracy']:.2f}")
