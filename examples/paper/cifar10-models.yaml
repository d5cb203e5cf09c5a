# Stage one of the paper's protocol for CIFAR-10 (its section 5). See docs/paper.md.
dataset: cifar10
predictor: resnet4
experts: [resnet10, resnet16, resnet28]
epochs: 50
batch_size: 128
optimizer: adam
schedule: constant
lr: 1e-3
weight_decay: 1e-4
in_sample: true             # the router trains on the models' own training images
holdout: 0.1                # a quarter of this share is kept back to validate, which the paper does not need
keep: [image]
