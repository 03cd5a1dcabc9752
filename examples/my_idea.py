"""One research idea in one file: a loss term against flicker, a metric that measures it, and masks to train on.

Run the ablation from the repository root: longpaint compare examples/my_idea.yaml --data CLIPS
"""

import numpy as np
import torch

from longpaint import LossTerm, MaskGenerator, VideoMetric


class TemporalLoss(LossTerm):
    """Penalizes errors that change between frames `distance` apart, inside the hole."""

    def __init__(self, distance=1):
        self.distance = distance

    def compute_loss(self, prediction, target, mask, sigma):
        error = prediction - target  # (B, C, T, H, W)
        change = error[:, :, self.distance :] - error[:, :, : -self.distance]
        return (change.square() * mask[:, :, self.distance :]).sum() / error.numel()


class TemporalError(VideoMetric):
    """The mean of |change in the error between consecutive frames| ** `power` in the hole, in 8-bit levels."""

    name = "temporal_error"
    higher_is_better = False

    def __init__(self, power=1):
        super().__init__()
        self.power = power
        self.add_state("total", torch.tensor(0.0))
        self.add_state("value_count", torch.tensor(0))
        self.add_state("errors", [])

    def update(self, sample):
        error = torch.from_numpy(sample.result.astype(np.float32) - sample.truth)  # (H, W, 3)
        if self.errors:
            change = (error - self.errors.pop()).abs()
            values = change if sample.mask is None else change[torch.tensor(sample.mask)]
            self.total += values.pow(self.power).sum().item()
            self.value_count += values.numel()
        self.errors.append(error)

    def compute(self):
        return self.total / self.value_count.clamp(min=1)


class Stripes(MaskGenerator):
    """Vertical stripes that slide sideways, like a fence. They cover the fraction `width` of the frame."""

    def __init__(self, width=0.25, count=2):
        if not 0 < width < 1:
            raise ValueError(f"width must be between 0 and 1, not {width}")
        self.width, self.count = width, count

    def generate_mask(self, frame_index, size, seed):
        rng = np.random.default_rng(seed)  # the seed is the same for all frames of a clip
        offset = rng.random() + rng.uniform(-0.03, 0.03) * frame_index
        columns = (np.arange(size[0]) / size[0] * self.count + offset) % 1 < self.width
        return np.tile(columns, (size[1], 1))
