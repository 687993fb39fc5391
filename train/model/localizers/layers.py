"""The convolutional block that the localizers' small networks are made of."""

from __future__ import annotations

from torch import nn


def convolution_block(inputs: int, outputs: int, *, stride: int = 1, dilation: int = 1) -> list[nn.Module]:
    """Return a padded 3×3 convolution, its batch norm and a ReLU, to be spread into an `nn.Sequential`."""
    convolution = nn.Conv2d(inputs, outputs, 3, stride=stride, padding=dilation, dilation=dilation, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
