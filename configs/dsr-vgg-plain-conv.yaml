# Ablation: plain 3 × 3 convolutions in place of depthwise-separable ones.
extends: dsr-vgg-paper
model: dsr-vgg-plain-conv
