# The comparison paper's first condition: a frozen ImageNet backbone under a trained head, with no rebalancing.
# Choose one with --set model=NAME: densenet201, mobilenet, efficientnet-b0, inception-v3, xception, vgg16 or
# nasnet-mobile.
model: densenet201
frozen: true
input_size: 224
fit_thresholds: true # our choice: the label is the largest probability / threshold

# Our choices; the paper states none of these.
hidden: 256
dropout: 0.2
epochs: 20
batch_size: 32
learning_rate: 1.0e-3 # with AdamW
weight_decay: 1.0e-4
schedule: cosine
