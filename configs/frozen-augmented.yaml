# The largest class is cut down, and the smallest is grown with augmented copies.
extends: frozen
# Our choice: the paper's 5,000 and 3,000 of 44,001 training patches scale with the cohort.
cut_largest_to: 0.11363
grow_smallest_to: 0.06818
augment_only_grown: true
augment: {rotation: 10, shift: 0.1, zoom: 0.1, flips: horizontal}
