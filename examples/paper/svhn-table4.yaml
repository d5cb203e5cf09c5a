# The SVHN rows of the paper's table 4, on the outputs of svhn-models.yaml. See docs/paper.md.
data:
  table: ../../runs/svhn-models/outputs.parquet
  label: label
  split: split
  features: [image]
  in_sample: true           # the paper trains the router on the experts' own training images
predictor: {name: resnet4, scores: resnet4_logits}
experts:                    # prices, in millions of multiply-adds, only place the results on a frontier
  - {name: resnet10, prediction: resnet10_prediction, price: 12.5}
  - {name: resnet16, prediction: resnet16_prediction, price: 26.66}
  - {name: resnet28, prediction: resnet28_prediction, price: 54.97}
space:
  router: resnet4
  setting: score
  surrogate: log
  epochs: 15
  batch_size: 128
  lr: 1e-3
  weight_decay: 1e-4
  n_experts: [1, 2, 3]
  beta:
    - {resnet10: 0, resnet16: 0, resnet28: 0}
    - {resnet10: 0.10, resnet16: 0.12, resnet28: 0.14}
  seed: [0, 1, 2]
search: {method: grid, prune: false}
