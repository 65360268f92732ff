# The comparison paper: frozen backbones under four conditions, and three fusions.
# The paper splits by patch, which inflates scores; --by patch does as it did.
# With the nasnet extra installed, add nasnet-mobile to the backbones.
splits:
  - {by: patient, or_by_slide: true, fractions: [0.5, 0.25, 0.25]}
seeds: [42, 13, 2026]
models:
  neither:
    recipe: frozen
    each: &backbones [densenet201, mobilenet, efficientnet-b0, inception-v3, xception, vgg16]
  augmented: {recipe: frozen-augmented, each: *backbones}
  weighted: {recipe: frozen-weighted, each: *backbones}
  both: {recipe: frozen-both, each: *backbones}
  fusion:
    recipe: fusion
    each: [densenet201+mobilenet, mobilenet+efficientnet-b0, densenet201+efficientnet-b0]
