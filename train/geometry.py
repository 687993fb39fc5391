"""Poses and sampling.

Coordinates run from -1 to 1 across an image, with y downward. A pose's matrix takes a point of the canonical
view to the point of the image that shows it. Sampling pulls, so that matrix is the grid's, with no inverse.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

_SQUARINGS = 6


@dataclass(frozen=True)
class Pose:
    """The angle, scale, shear and centre of specimens. In shapes, … stands for any leading dimensions."""

    angle: Tensor
    """…, radians counter-clockwise."""
    scale: Tensor
    """…×2. Below 1 the specimen is smaller than the image, and sampling zooms in."""
    shear: Tensor
    """…×2"""
    shift: Tensor
    """…×2, the specimen's centre."""

    @classmethod
    def unpack(cls, packed: Tensor) -> Pose:
        """Read poses from …×7, which has the fields in their order."""
        return cls(angle=packed[..., 0], scale=packed[..., 1:3], shear=packed[..., 3:5], shift=packed[..., 5:7])

    @classmethod
    def similarity(cls, angle: Tensor, size: Tensor, shift: Tensor) -> Pose:
        """Make poses without shear from an angle …, one scale for both axes …, and a centre …×2."""
        return cls(angle=angle, scale=torch.stack([size, size], -1), shear=torch.zeros_like(shift), shift=shift)

    def matrix(self) -> Tensor:
        """Return the sampling matrices, …×2×3: rotation · scale · shear, then the shift."""
        cos = self.angle.cos()
        sin = self.angle.sin()
        scale_x = self.scale[..., 0]
        scale_y = self.scale[..., 1]
        shear_x = self.shear[..., 0]
        shear_y = self.shear[..., 1]
        # scale · shear is [[a, b], [c, d]].
        a = scale_x
        b = scale_x * shear_x
        c = scale_y * shear_y
        d = scale_y * (shear_x * shear_y + 1)
        top = torch.stack([cos * a + sin * c, cos * b + sin * d, self.shift[..., 0]], -1)
        bottom = torch.stack([cos * c - sin * a, cos * d - sin * b, self.shift[..., 1]], -1)
        return torch.stack([top, bottom], -2)


def matrix_angle(matrix: Tensor) -> Tensor:
    """Return the radians of the rotation nearest to …×2×3. Shear turns an image too, so this is not `Pose.angle`."""
    return torch.atan2(matrix[..., 0, 1] - matrix[..., 1, 0], matrix[..., 0, 0] + matrix[..., 1, 1])


def rotation(angle: Tensor) -> Tensor:
    """Return the matrices, …×2×3, that turn by these radians."""
    zero = torch.zeros_like(angle)
    return Pose.similarity(angle, zero + 1, torch.stack([zero, zero], -1)).matrix()


def quarter_turns() -> Tensor:
    """Return the 4×2×3 that turn by 0°, 90°, 180° and 270°, exactly."""
    return rotation(torch.arange(4) * math.pi / 2).round()


def chain(outer: Tensor, inner: Tensor) -> Tensor:
    """Return the …×2×3 that samples once what `outer` and then `inner` would sample in two steps."""
    linear = outer[..., :2] @ inner
    return torch.cat([linear[..., :2], linear[..., 2:] + outer[..., 2:]], -1)


def matrix_exponential(generator: Tensor) -> Tensor:
    """Return the top rows of exp([generator; 0 0 0]), …×2×3, by scaling and squaring, since ONNX has no such op."""
    small = generator / 2**_SQUARINGS
    # The identity is added last. Carried along, it would round away the small terms.
    excess: Tensor = small
    for order in (5, 4, 3, 2):
        excess = small + small[..., :2] @ excess / order
    for _ in range(_SQUARINGS):
        excess = 2 * excess + excess[..., :2] @ excess
    return excess + torch.eye(2, 3, device=generator.device)


def polar_grid(radii: Tensor, angles: int) -> Tensor:
    """Return a grid on circles, 3×radii×angles: x, y and 1 at each point, counter-clockwise from the top."""
    turn = torch.arange(angles) * (2 * math.pi / angles)
    return torch.stack([-radii[:, None] * turn.sin(), -radii[:, None] * turn.cos(), torch.ones(len(radii), angles)])


def square_grid(size: int) -> Tensor:
    """Return a grid 3×size×size: x, y and 1 at each pixel's centre."""
    axis = (torch.arange(size) * 2 + 1) / size - 1
    y, x = torch.meshgrid(axis, axis, indexing="ij")
    return torch.stack([x, y, torch.ones_like(x)])


def sample(images: Tensor, matrices: Tensor, grid: Tensor) -> Tensor:
    """Sample images N×C×H×W with matrices N×K×2×3 on a grid 3×h×w, which gives views (N·K)×C×h×w.

    The grid is a constant because TensorRT has no AffineGrid. The K grids of an image are stacked into one
    tall grid, so that the image is never copied.
    """
    channels = images.shape[1]
    views = matrices.shape[1]
    _, height, width = grid.shape
    points = (matrices @ grid.flatten(1)).transpose(2, 3).reshape(-1, views * height, width, 2)
    tall = F.grid_sample(images, points, mode="bilinear", padding_mode="reflection", align_corners=False)
    separate = tall.reshape(-1, channels, views, height, width).transpose(1, 2)
    return separate.reshape(-1, channels, height, width)


def standardized(images: Tensor) -> Tensor:
    """Centre each channel of N×3×h×w and scale each image, which removes the lamp's colour and strength."""
    centred = images - images.mean((2, 3), keepdim=True)
    return centred / ((centred * centred).mean((1, 2, 3), keepdim=True) + 1e-3).sqrt()
