# Rebalancing and class weights together.
extends: frozen-augmented
class_weights: true # our choice: counted after rebalancing
