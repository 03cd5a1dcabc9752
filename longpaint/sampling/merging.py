"""Merge the results of overlapping windows."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from longpaint.core.plugins import check_result_shape
from longpaint.sampling.smoothing import NoSmoothing, Smoothing


def slice_window(x: Tensor, window: range) -> Tensor:
    return x[:, :, window.start : window.stop]


def _get_difference_range(window: range) -> range:
    """Difference i is between latents i and i + 1."""
    return range(window.start, window.stop - 1)


class Merger:
    """Accumulates windows' weighted results in named sums, which a `State` can store between windows."""

    def __init__(
        self, template: Tensor, windows: Sequence[range], weights: Callable[[int], Tensor], smoothing: Smoothing
    ) -> None:
        """`weights` maps a window's length to (1, 1, length, 1, 1). Results have the shape of `template`."""
        self.template, self.weights, self.smoothing = template, weights, smoothing
        self.weight_sum, self.difference_weight_sum = (
            template.new_zeros(1, 1, template.shape[2] - offset, 1, 1) for offset in (0, 1)
        )
        for window in windows:
            slice_window(self.weight_sum, window).add_(weights(len(window)))
            slice_window(self.difference_weight_sum, _get_difference_range(window)).add_(
                self._compute_difference_weights(window)
            )

    def _compute_difference_weights(self, window: range) -> Tensor:
        weights = self.weights(len(window))
        return torch.minimum(weights[:, :, 1:], weights[:, :, :-1])

    def start(self) -> dict[str, Tensor]:
        """Return zeroed sums for `add` and `finish`."""
        changes = (
            {} if isinstance(self.smoothing, NoSmoothing) else {"changes": torch.zeros_like(self.template[:, :, 1:])}
        )
        return {"values": torch.zeros_like(self.template), **changes}

    def add(self, sums: dict[str, Tensor], window: range, result: Tensor) -> None:
        slice_window(sums["values"], window).addcmul_(
            result, self.weights(len(window)) / slice_window(self.weight_sum, window)
        )
        if "changes" in sums:
            fraction = self._compute_difference_weights(window) / slice_window(
                self.difference_weight_sum, _get_difference_range(window)
            )
            slice_window(sums["changes"], _get_difference_range(window)).addcmul_(result.diff(dim=2), fraction)

    def finish(self, sums: dict[str, Tensor]) -> Tensor:
        """Return the blended and smoothed result."""
        if "changes" not in sums:
            return sums["values"]
        # No window predicts the difference between adjacent windows that do not overlap, so its excess is zero.
        excess = (sums["values"].diff(dim=2) - sums["changes"]) * (self.difference_weight_sum > 0)
        refined = self.smoothing.refine(sums["values"], excess)
        return check_result_shape(self.smoothing.refine, refined, self.template.shape)
