# The study behind docs/accuracy.md. It needs the Kather 2016 store that is described there.
splits:
  - {by: slide, folds: 3, fractions: [1, 0, 0]}
  - {by: patch, fractions: [0.667, 0, 0.333]}
seeds: [42, 13]
models:
  dsr-vgg-paper: {recipe: dsr-vgg-paper, set: {input_size: 150}}
  default: {recipe: default}
  densenet201: {recipe: linear-probe}
