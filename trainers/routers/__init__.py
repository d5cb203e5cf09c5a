"""The kinds of router that `space.router` can name. Importing them does not import torch."""

from trainers.routers.kind import RouterKind
from trainers.routers.linear import Linear
from trainers.routers.mlp import Mlp
from trainers.routers.resnet4 import ResNet4

ROUTER_KINDS: dict[str, RouterKind] = {kind.name: kind for kind in (Mlp(), Linear(), ResNet4())}
