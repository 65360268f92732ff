# Class weights in the loss.
extends: frozen
class_weights: true # our choice: N / (classes × class count)
