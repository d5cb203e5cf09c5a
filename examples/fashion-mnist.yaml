# The models behind the packaged example. docs/architecture.md gives the commands that remake it.
dataset: fashion-mnist
root: ../data
keep: []          # neither images nor the embedding, so that the table stays small
epochs: 6
predictor: fashion_models:tiny
experts:
  - fashion_models:shoes
  - {model: fashion_models:tops, epochs: 10}
  - {model: resnet16, name: generalist}
