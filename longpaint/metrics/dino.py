"""Temporal consistency, and coherence of the hole with its surround, from DINOv2 features. Neither needs a truth."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.plugins import register
from longpaint.metrics.batches import BatchMetric, Measurements, SampleBatch, measure_frames
from longpaint.metrics.settings import ScoreSettings
from longpaint.metrics.weights import load_transformers_model, locate_weights

MAX_SHORT_SIDE = 224
SURROUND_PATCHES = 2
"""The width of the ring of patches around the hole."""
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@lru_cache(maxsize=1)
def _load_dino(directory: Path, device: torch.device) -> Any:
    from transformers import Dinov2Model

    return load_transformers_model(Dinov2Model, directory, device)


@register("dino")
class DinoScores(BatchMetric):
    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        super().configure(settings, device, prompt)
        self.network = _load_dino(locate_weights("dino", settings.weights), device)

    def measure_batch(self, batch: SampleBatch) -> Measurements:
        size, patch_size = batch.result.shape[2:], self.network.config.patch_size
        grid = [max(1, round(side * min(1, MAX_SHORT_SIDE / min(size)) / patch_size)) for side in size]
        images = F.interpolate(batch.result, [patch_size * count for count in grid], mode="bicubic", antialias=True)
        mean, std = images.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
        tokens = self.network((images - mean) / std).last_hidden_state
        class_tokens = torch.cat([*self.history, tokens[:, 0]])
        self.history[:] = [class_tokens[-1:]]
        measurements = {"dino_consistency": measure_frames(F.cosine_similarity(class_tokens[1:], class_tokens[:-1]))}
        if batch.regions:
            hole = F.adaptive_avg_pool2d(batch.regions["hole_"], (grid[0], grid[1]))
            measurements["dino_coherence"] = _measure_coherence(tokens[:, 1:], hole)
        return measurements


def _measure_coherence(patch_tokens: Tensor, hole: Tensor) -> tuple[Tensor, Tensor]:
    """Compare the mean of `patch_tokens` (B, h * w, C) in and around `hole` (B, h, w), the masked fraction."""
    surround = F.max_pool2d(hole.ceil(), 2 * SURROUND_PATCHES + 1, 1, SURROUND_PATCHES) * (1 - hole)
    weights = torch.stack([hole, surround], 1).flatten(2)
    hole_sum, surround_sum = (weights @ patch_tokens).unbind(1)
    return F.cosine_similarity(hole_sum, surround_sum), (weights.sum(2) > 0).all(1).float()
