# Learns from the manifest's diagnoses, with no outlines: a linear head on a frozen encoder. See docs/diagnoses.md.
learner: relabelling
labels: diagnoses
model: resnet18.a1_in1k
frozen: true
inner_stages: true
epochs: 8 # rounds of relabelling
