"""Loss terms for inpainting, and the codec's loss."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import build_plugin, describe_plugin, plugin_scope, register
from longpaint.models.wavelet.geometry import GEOMETRY
from longpaint.models.wavelet.haar import build_pyramid
from longpaint.sampling.schedules import shift_sigma
from longpaint.training.settings import DUAL_REGION, LossSettings

WAVELET_WEIGHT, KL_WEIGHT = 0.1, 1e-6
TRAINING_TIMESTEP_COUNT = 1000


class LossTerm(ABC):
    """One term of the training loss. Name a subclass in `loss.terms`, whose other arguments go to its constructor."""

    @abstractmethod
    def compute_loss(self, prediction: Tensor, target: Tensor, mask: Tensor, sigma: Tensor) -> Tensor:
        """Compare the model's estimate of the clean clips with the ground truth.

        With `loss.tiles`, `loss.time_weight` or `loss.weighting`, this is called once for each clip or tile. The
        results are then weighted and averaged, so return a mean rather than a sum.

        Args:
            prediction: (B, C, T, H, W) in `loss.space`: RGB in [-1, 1], latents, or their velocity.
            target: (B, C, T, H, W), the ground truth in the same space.
            mask: (B, 1, T, H, W), boolean and true in the hole.
            sigma: (B, 1, 1, 1, 1), each clip's noise level in (0, 1].

        Returns:
            A scalar that is differentiable with respect to `prediction`.
        """


@register(DUAL_REGION)
class DualRegionLoss(LossTerm):
    """λ·(squared error in the hole) + (1 - λ)·(squared error outside it), where λ is `hole_weight`."""

    def __init__(self, hole_weight: float = 0.9, per_region: bool = False) -> None:
        self.hole_weight, self.per_region = hole_weight, per_region

    def compute_loss(self, prediction: Tensor, target: Tensor, mask: Tensor, sigma: Tensor) -> Tensor:
        return self.compute_with_errors(prediction, target, mask)[0]

    def compute_with_errors(
        self, prediction: Tensor, target: Tensor, mask: Tensor, clip_weights: Tensor | float = 1
    ) -> tuple[Tensor, Tensor]:
        """Return the loss, and the mean errors of the hole and the known region, which pool the whole batch."""
        error = F.mse_loss(prediction, target, reduction="none").sum(1, keepdim=True) * (clip_weights / target.shape[1])
        sums = torch.stack([(error * mask).sum(), (error * ~mask).sum()])
        means = sums / torch.stack([mask.sum(), (~mask).sum()]).clamp(min=1)
        hole, known = means if self.per_region else sums / mask.numel()
        return self.hole_weight * hole + (1 - self.hole_weight) * known, means.detach()


def compute_bell_weights(sigma: Tensor, shift: float) -> Tensor:
    """Return DiffSynth's timestep weight: a Gaussian around σ = 0.5, lowered to 0 at σ = 1.

    Its mean is 1 over the training timesteps, which are uniform before `shift`.
    """

    def compute_height(sigma: Tensor) -> Tensor:
        return (torch.exp(-2 * (sigma - 0.5).square()) - math.exp(-0.5)).clamp(min=0)

    timesteps = torch.arange(1, TRAINING_TIMESTEP_COUNT + 1) / TRAINING_TIMESTEP_COUNT
    return compute_height(sigma) / compute_height(shift_sigma(timesteps, shift)).mean().item()


class InpaintingLoss:
    """The weighted sum of `loss.terms`. `shift` is `train.shift`, which normalizes the bell weighting."""

    def __init__(self, settings: LossSettings, shift: float = 1.0) -> None:
        self.settings, self.shift = settings, shift
        self.terms: dict[str, LossTerm] = {}
        self.weights: dict[str, float] = {}
        for name, (weight, choice) in settings.get_terms().items():
            if choice["name"] == DUAL_REGION:
                choice = {"hole_weight": settings.lambda_, "per_region": settings.normalise == "region"} | choice
            # A skipped term is built too, so that a mistyped name is an error.
            term = build_plugin(LossTerm, f"loss.terms.{name}", choice)
            if weight:
                self.terms[name], self.weights[name] = term, weight

    def __call__(
        self, prediction: Tensor, target: Tensor, mask: Tensor, sigma: Tensor, tile_weight: float = 1
    ) -> dict[str, Tensor]:
        """Return the total as `loss`, and detached values for logging. The shapes are those of `compute_loss`."""
        clip_weights = tile_weight * sigma.pow(-2).clamp(max=self.settings.time_weight)
        if self.settings.weighting == "bell":
            clip_weights = clip_weights * compute_bell_weights(sigma, self.shift)
        tensors, weighted, logged = (prediction, target, mask, sigma), list[Tensor](), dict[str, Tensor]()
        for name, term in self.terms.items():
            if name == DUAL_REGION and isinstance(term, DualRegionLoss):
                value, errors = term.compute_with_errors(prediction, target, mask, clip_weights)
                logged |= {"hole_mse": errors[0], "known_mse": errors[1]}
            elif self.settings.time_weight == 1 and self.settings.weighting == "none":
                value = tile_weight * self._compute_term(name, *tensors)
            else:
                clips = zip(*(tensor.split(1) for tensor in tensors), strict=True)
                value = (
                    torch.stack([self._compute_term(name, *clip) for clip in clips]) * clip_weights.flatten()
                ).mean()
            weighted.append(self.weights[name] * value)
            logged[f"{name}_loss"] = value.detach()
        return {"loss": sum(weighted[1:], weighted[0]), **logged}

    def _compute_term(self, name: str, prediction: Tensor, target: Tensor, mask: Tensor, sigma: Tensor) -> Tensor:
        key, term = f"loss.terms.{name}", self.terms[name]
        if isinstance(term, nn.Module):
            term.to(prediction.device)
        with plugin_scope(key):
            value = term.compute_loss(prediction, target, mask, sigma)
        if not isinstance(value, Tensor) or value.ndim:
            found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise LongpaintError(
                f"{key}: {describe_plugin(term.compute_loss)} must return a scalar tensor, not {found}"
            )
        if prediction.requires_grad and not value.requires_grad:
            raise LongpaintError(
                f"{key}: {describe_plugin(term.compute_loss)} returned a value without a gradient; "
                "compute it from prediction with torch operations"
            )
        return value


def compute_codec_loss(error: Tensor, mean: Tensor, log_variance: Tensor | None) -> dict[str, Tensor]:
    """Return the VAE loss, given the reconstruction error and the posterior's parameters."""
    mse = error.square().mean()
    # Finite differences of the error penalize block edges and flicker.
    loss = mse + sum(error.diff(dim=axis).square().mean() for axis in (2, 3, 4) if error.shape[axis] > 1)
    if log_variance is not None:
        wavelets = sum(bands.abs().mean() for bands in build_pyramid(GEOMETRY.pad_first_group(error).movedim(1, -1)))
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2
        loss = loss + WAVELET_WEIGHT * wavelets + KL_WEIGHT * divergence
    return {"loss": loss, "mse": mse.detach()}
