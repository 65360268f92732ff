# Two frozen backbones, their features concatenated. Choose any two with --set model=A+B.
extends: frozen-both
model: densenet201+mobilenet
