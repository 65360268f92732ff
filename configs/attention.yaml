# Gated attention (Ilse, Tomczak and Welling, 2018) on the same features as `diagnoses`.
extends: diagnoses
learner: attention
hidden: 128
dropout: 0.25
epochs: 30
learning_rate: 5.0e-4
weight_decay: 1.0e-2
