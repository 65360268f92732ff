# Ablation: shuffled epochs in place of weighted sampling.
extends: dsr-vgg-paper
weighted_sampling: false
