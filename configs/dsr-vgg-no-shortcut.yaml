# Ablation: no shortcut path.
extends: dsr-vgg-paper
model: dsr-vgg-no-shortcut
