# DSR-VGG exactly as published: from scratch, no augmentation, the last epoch's weights, plain argmax.
model: dsr-vgg
input_size: 224
dropout: 0.2
epochs: 20
batch_size: 32
learning_rate: 3.0e-4
weight_decay: 1.0e-4
schedule: cosine
weighted_sampling: true
