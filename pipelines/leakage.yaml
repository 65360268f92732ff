# How much a split by patch flatters a model: one recipe, trained on two thirds of the data in each case.
splits:
  - {by: patient, or_by_slide: true, folds: 3, fractions: [1, 0, 0]}
  - {by: patch, fractions: [0.667, 0, 0.333]}
  - {by: site, optional: true} # each site held out in turn; skipped where the cohort has no sites
models:
  dsr-vgg-paper: {recipe: dsr-vgg-paper}
