# The DSR-VGG paper: three seeds, six baselines and the ablations.
# The paper splits by patch, which inflates scores; --by patch does as it did.
splits:
  - {by: patient, or_by_slide: true, fractions: [0.5, 0.25, 0.25]}
seeds: [42, 13, 2026]
models:
  dsr-vgg: {recipe: dsr-vgg-paper}
  no-shortcut: {recipe: dsr-vgg-no-shortcut}
  plain-conv: {recipe: dsr-vgg-plain-conv}
  no-sampling: {recipe: dsr-vgg-no-sampling}
  fine-tuned:
    recipe: fine-tuned
    each: [vgg16, shufflenet-v2, mobilenet-v2, efficientnet-b0, swin-t, convnext-t]
