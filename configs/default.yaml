# DSR-VGG, trained to hold up on other patients and other labs' staining. docs/accuracy.md has the evidence.
labels: both
model: dsr-vgg
epochs: 26
batch_size: 16
initialisation: pass-through
optimiser: muon
learning_rate: 3.0e-3
weight_decay: 0.3
schedule: warmup-linear
label_smoothing: 0.1
small_crop_share: 0.55
settled_blocks: 2
refit_head: true
weighted_sampling: true
slide_balance: 0.7
augment: {flips: all, zoom: 0.15, stain: 0.35, contrast: 0.2, saturation: 0.3, blur: 0.7}
