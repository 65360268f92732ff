# The DSR-VGG paper's baselines: ImageNet weights, fully fine-tuned. Choose one with --set model=NAME:
# vgg16, shufflenet-v2, mobilenet-v2, efficientnet-b0, swin-t or convnext-t.
extends: dsr-vgg-paper
model: efficientnet-b0
