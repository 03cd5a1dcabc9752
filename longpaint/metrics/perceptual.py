"""LPIPS with a pretrained VGG16 or AlexNet trunk."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import register
from longpaint.metrics.batches import BatchMetric, Measurements, SampleBatch, measure_frames, measure_regions
from longpaint.metrics.patches import Patch
from longpaint.metrics.settings import ScoreSettings
from longpaint.metrics.weights import NETWORKS, locate_weights, read_tensors
from longpaint.models.cpu_convolutions import WinogradConv2d

TRUNKS = {"lpips": "vgg", "lpips_alex": "alex"}
MIN_WINOGRAD_CHANNELS = 256
"""Narrower layers gain nothing."""


@cache
def _load_lpips(trunk: str, path: Path, mtime_ns: int, device: torch.device) -> Any:
    import lpips
    from transformers.initialization import no_init_weights

    with warnings.catch_warnings(action="ignore"), no_init_weights():
        network = lpips.LPIPS(net=trunk, pretrained=False, pnet_rand=True, verbose=False)
    # With pretrained=True, lpips passes this legacy-format file to torch.load, which refuses it.
    linear_weights = read_tensors(Path(lpips.__file__).parent / "weights" / "v0.1" / f"{trunk}.pth")
    for index, layer in enumerate(network.lins):
        layer.load_state_dict({key: linear_weights[f"lin{index}.{key}"] for key in layer.state_dict()})
    weights = read_tensors(path, "features.")
    try:
        network.net.load_state_dict({k: weights["features." + k.split(".", 1)[1]] for k in network.net.state_dict()})
    except (KeyError, RuntimeError):
        raise LongpaintError(f"{path} is not torchvision's {'VGG16' if trunk == 'vgg' else 'AlexNet'}") from None
    network.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)
    for name, layer in list(network.net.named_modules()) if device.type == "cpu" and trunk == "vgg" else ():
        if isinstance(layer, torch.nn.Conv2d) and layer.in_channels >= MIN_WINOGRAD_CHANNELS:
            network.net.set_submodule(name, WinogradConv2d(layer))
    return network


class PerceptualMetric(BatchMetric):
    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        super().configure(settings, device, prompt)
        self.frame_interval, self.include_raw = settings.lpips_every, settings.raw
        weights = locate_weights(self.name, settings.weights)
        self.network = _load_lpips(TRUNKS[NETWORKS[self.name]], weights, weights.stat().st_mtime_ns, device)

    def _prepare_input(self, images: Tensor) -> Tensor:
        return self.network.scaling_layer(2 * images - 1).contiguous(memory_format=torch.channels_last)


@register("lpips")
class Lpips(PerceptualMetric):
    """A region's score is the mean of LPIPS's spatial map in it."""

    name = "lpips"

    def measure_batch(self, batch: SampleBatch) -> Measurements:
        frames = slice((len(batch.samples) - self.update_count) % self.frame_interval, None, self.frame_interval)
        if not batch.samples[frames]:
            return {}
        if self.name not in batch.cached_results:
            outputs = [(peer, key) for peer in batch.peers or [batch] for key in peer.list_prefixes(self.include_raw)]
            for (peer, prefix), maps in zip(outputs, self._compute_distance_maps(outputs, frames), strict=True):
                peer.cached_results.setdefault(self.name, {})[prefix] = maps
        measurements: Measurements = {}
        for prefix, maps in batch.cached_results.pop(self.name).items():
            measurements |= self._measure_maps(prefix, maps, {key: area[frames] for key, area in batch.regions.items()})
        return measurements

    def _measure_maps(self, prefix: str, maps: list[Tensor], regions: dict[str, Tensor]) -> Measurements:
        measurements = {prefix + self.name: measure_frames(_sum_stages(maps))}
        if regions:
            size = regions["hole_"].shape[1:]
            spatial = torch.cat([F.interpolate(layer, size, mode="bilinear") for layer in maps], 1).sum(1)
            measurements |= measure_regions(prefix, self.name, spatial, regions)
        return measurements

    def _get_images(self, batch: SampleBatch, prefix: str) -> Tensor:
        return batch.get_output(prefix)

    def _compute_distance_maps(self, outputs: list[tuple[SampleBatch, str]], frames: slice) -> list[list[Tensor]]:
        """Return each output's map per stage. The trunk runs once on the truth, and on outputs where they differ."""
        truth = self._prepare_input(outputs[0][0].truth[frames])
        groups: dict[Any, dict[int, Tensor]] = {}  # outputs that differ in the same box share a batch
        for index, (batch, prefix) in enumerate(outputs):
            box = batch.find_changed_box(prefix)
            groups.setdefault(box, {})[index] = self._get_images(batch, prefix)[frames][box]
        patches = [
            Patch(self._prepare_input(torch.cat(list(images.values()))), box[1].start, box[2].start)
            for box, images in groups.items()
        ]
        maps: list[list[Tensor]] = [[] for _ in outputs]
        for stage, linear_head in zip(self.network.net.children(), self.network.lins, strict=True):
            for layer in stage:
                patches, truth = [patch.apply_layer(layer, truth) for patch in patches], layer(truth)
            for patch, indices in zip(patches, groups.values(), strict=True):
                expected = _normalize_channels(truth[patch.region])
                for index, values in zip(indices, patch.values.split(len(truth)), strict=True):
                    maps[index].append(truth.new_zeros(len(truth), 1, *truth.shape[2:]))
                    maps[index][-1][patch.region] = linear_head((expected - _normalize_channels(values)).square_())
        return maps


@register("lpips_alex")
class AlexLpips(Lpips):
    name = "lpips_alex"


@register("background_lpips")
class BackgroundLpips(Lpips):
    """The LPIPS-Alex of whole frames whose hole is replaced by the truth's, as the co-denoising authors compute it."""

    name = "background_lpips"

    def measure_batch(self, batch: SampleBatch) -> Measurements:
        return super().measure_batch(batch) if batch.regions else {}

    def _get_images(self, batch: SampleBatch, prefix: str) -> Tensor:
        return torch.where(batch.regions["hole_"][:, None] > 0, batch.truth, batch.get_output(prefix))

    def _measure_maps(self, prefix: str, maps: list[Tensor], regions: dict[str, Tensor]) -> Measurements:
        return {prefix + self.name: (_sum_stages(maps), regions["known_"].amax((1, 2)))}


@register("tlpips")
class TemporalLpips(PerceptualMetric):
    """The LPIPS-VGG between consecutive frames of the result, without motion compensation."""

    name = "tlpips"

    def measure_batch(self, batch: SampleBatch) -> Measurements:
        features, maps, last_features = self._prepare_input(batch.result), [], []
        for index, (stage, linear_head) in enumerate(zip(self.network.net.children(), self.network.lins, strict=True)):
            features = stage(features)
            normalized = torch.cat([*self.history[index : index + 1], _normalize_channels(features)])
            maps.append(linear_head((normalized[1:] - normalized[:-1]).square_()))
            last_features.append(normalized[-1:].clone())
        self.history[:] = last_features
        return {self.name: measure_frames(_sum_stages(maps))}


def _sum_stages(maps: list[Tensor]) -> Tensor:
    """Return each frame's LPIPS (B,), given each stage's distance map (B, 1, h, w)."""
    return torch.stack([layer.mean((1, 2, 3)) for layer in maps]).sum(0)


def _normalize_channels(features: Tensor) -> Tensor:
    return features / (torch.linalg.vector_norm(features, dim=1, keepdim=True) + 1e-10)
