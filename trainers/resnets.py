"""The paper's ResNets, which it names but does not define."""

from torch import Tensor, nn

BLOCKS_PER_STAGE = {"resnet10": 1, "resnet16": 2, "resnet28": 4}
NAMES = ("resnet4", *BLOCKS_PER_STAGE)


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False), nn.BatchNorm2d(outputs)
    )


class Block(nn.Module):
    """The basic residual block of He et al. (2016)."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3)
        same_shape = stride == 1 and inputs == outputs
        self.shortcut = nn.Identity() if same_shape else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet(name: str, outputs: int) -> nn.Sequential:
    """One of `NAMES`, for RGB images of any size.

    ResNet-4 is a pooled stem, one block and a linear head. The others follow the usual CIFAR design:
    three stages of widths 16, 32 and 64.
    """
    layers: list[nn.Module]
    if name == "resnet4":
        width = 64
        stem = [_convolution(3, 32, 3), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(inplace=True)]
        layers = [*stem, Block(32, width, stride=2)]
    else:
        width = 16
        layers = [_convolution(3, width, 3), nn.ReLU(inplace=True)]
        for stage_width in (16, 32, 64):
            for _ in range(BLOCKS_PER_STAGE[name]):
                layers.append(Block(width, stage_width, stride=stage_width // width))
                width = stage_width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, outputs))
