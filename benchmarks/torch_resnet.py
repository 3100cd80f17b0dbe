"""ResNet-18 in PyTorch, from timm's weights: the peer of the benchmark, and the oracle of the tests."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch.nn import functional


def resnet18(weights: Mapping[str, torch.Tensor], images: torch.Tensor) -> torch.Tensor:
    def layer(x: torch.Tensor, conv: str, norm: str, stride: int = 1) -> torch.Tensor:
        kernel = weights[f"{conv}.weight"]
        statistics = (weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(
            functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics
        )

    with torch.inference_mode():
        x = functional.max_pool2d(layer(images, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for name in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
            shrinks = f"{name}.downsample.0.weight" in weights
            y = layer(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks).relu_()
            y = layer(y, f"{name}.conv2", f"{name}.bn2")
            x = y.add_(layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x).relu_()
        return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])
