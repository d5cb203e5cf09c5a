"""The networks behind the packaged example: a tiny one that sees a blurred image, and two specialists."""

import torch
from torch import nn

from trainers.resnets import resnet

TOPS = [0, 2, 3, 4, 6]  # T-shirt, pullover, dress, coat and shirt.
SHOES = [5, 7, 9]  # Sandal, sneaker and ankle boot.


class Specialist(nn.Module):
    """A ResNet that tells only its own classes apart. All the others get the same score."""

    def __init__(self, name, own, classes):
        super().__init__()
        self.resnet = resnet(name, len(own))
        self.register_buffer("places", torch.eye(classes)[own])

    def forward(self, images):
        return self.resnet(images) @ self.places


def tiny(classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(7), nn.Flatten(), nn.Linear(3 * 7 * 7, classes))


def tops(classes):
    return Specialist("resnet10", TOPS, classes)


def shoes(classes):
    return Specialist("resnet4", SHOES, classes)
