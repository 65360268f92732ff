# What outlines are worth: one encoder and head, taught by diagnoses, by outlines, and by both.
splits:
  - {by: patient, or_by_slide: true, folds: 3}
models:
  diagnoses: {recipe: diagnoses}
  outlines: {recipe: diagnoses, set: {labels: outlines}}
  both: {recipe: diagnoses, set: {labels: both}}
  attention: {recipe: attention}
