"""Run a convolutional trunk only where an image differs from a reference whose features are known."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.models.cpu_convolutions import WinogradConv2d


def _get_first_dimension(size: Any) -> int:
    return size if isinstance(size, int) else size[0]


@dataclass(frozen=True)
class Patch:
    """The region of a feature map (B, C, h, w) that differs from the reference's, at offset `top`, `left`.

    `values` may hold several versions of the reference's batch, one after another.
    """

    values: Tensor
    top: int
    left: int

    @property
    def region(self) -> tuple[Any, slice, slice]:
        height, width = self.values.shape[2:]
        return ..., slice(self.top, self.top + height), slice(self.left, self.left + width)

    def apply_layer(self, layer: Any, reference: Tensor) -> Self:
        """Return the patch after a convolution, pooling or activation. `reference` is that layer's input."""
        is_whole_map = self.values.shape[1:] == reference.shape[1:]
        if is_whole_map or not isinstance(layer, nn.Conv2d | WinogradConv2d | nn.MaxPool2d):
            return type(self)(layer(self.values), self.top, self.left)
        kernel, stride, padding = map(_get_first_dimension, (layer.kernel_size, layer.stride, layer.padding))
        output_origin, input_slices, paddings = [], [], list[int]()
        for span, length in zip(self.region[1:], reference.shape[2:], strict=True):
            max_index = (length + 2 * padding - kernel) // stride
            last_index = min(max_index, (span.stop - 1 + padding) // stride)
            first_index = min(last_index, max(0, -((kernel - 1 - padding - span.start) // stride)))
            start, stop = first_index * stride - padding, last_index * stride - padding + kernel
            output_origin.append(first_index)
            input_slices.append(slice(max(0, start), min(length, max(stop, span.stop))))
            paddings[:0] = [max(0, -start), stop - input_slices[-1].stop]
        version_count = len(self.values) // len(reference)
        layer_input = torch.cat([reference[..., input_slices[0], input_slices[1]]] * version_count)
        layer_input[
            type(self)(self.values, self.top - input_slices[0].start, self.left - input_slices[1].start).region
        ] = self.values
        layer_input = F.pad(layer_input, paddings) if any(paddings) else layer_input
        if isinstance(layer, nn.Conv2d):
            values = F.conv2d(layer_input, layer.weight, layer.bias, stride)
        else:
            values = layer(layer_input, padding=0) if isinstance(layer, WinogradConv2d) else layer(layer_input)
        return type(self)(values, *output_origin)
