# Learns from diagnoses with no download: DSR-VGG is trained on the patches that relabelling finds.
extends: default
learner: relabelling
labels: diagnoses
inner_stages: true
epochs: 12
refit_head: false
