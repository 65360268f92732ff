# From slides to report: tile, cross-validate by patient, then classify each slide with the model that never saw it.
slides: slides
manifest: cohort.csv
annotations: annotations
splits:
  - {by: patient, folds: 3}
models:
  default: {recipe: default}
