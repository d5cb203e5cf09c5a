"""A linear router on the encoded features, which is an MLP with no hidden units."""

from trainers.routers.mlp import Mlp


class Linear(Mlp):
    name = "linear"
    lr, weight_decay = 3e-2, 0.01
    has_hidden_units = False
