"""The LightningModule that pretrains a wavelet codec."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from longpaint.data.clips import Clip
from longpaint.models.base import VideoModel
from longpaint.models.pretrained.model import NativeModel, create_untrained_transformer, save_native_model
from longpaint.models.wavelet.codec import WaveletCodec
from longpaint.models.wavelet.layers import CausalConvCache
from longpaint.training.base_module import BaseTrainingModule
from longpaint.training.data import Batch, BatchDataset
from longpaint.training.losses import compute_codec_loss
from longpaint.training.resolution import select_architecture
from longpaint.training.settings import TrainConfig

BASIS_BATCH_COUNT = 40
MAX_LATENT_NOISE = 0.2


class CodecModule(BaseTrainingModule):
    """Trains a new codec as a VAE. Its linear path is first fitted to `clips`."""

    network: WaveletCodec

    def __init__(self, config: TrainConfig, model: VideoModel, clips: Sequence[Clip]) -> None:
        assert isinstance(model, NativeModel)
        architecture = select_architecture(model, config.train)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.train.seed)
            codec = WaveletCodec(**architecture.codec)
        codec.mixed_precision = model.dtype == torch.bfloat16
        batches = BatchDataset(clips, config.train, "basis")
        codec.fit_basis(batches[index]["video"] for index in range(BASIS_BATCH_COUNT))
        super().__init__(config, codec, dict(codec.named_parameters()))
        self.architecture, self.trained_on = architecture, [clip.fingerprint for clip in clips]

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        mean, log_variance = self.network.compute_posterior(batch["video"], CausalConvCache(None))
        noise = torch.from_numpy(np.random.default_rng([batch["seed"], 1]).standard_normal(mean.shape, np.float32))
        if log_variance is None:  # a linear encoder; noise still makes its decoder robust to a denoiser's errors
            noise_std = torch.linspace(0, MAX_LATENT_NOISE, len(mean)).view(-1, 1, 1, 1, 1).to(mean)
        else:
            noise_std = (log_variance / 2).exp()
        reconstruction = self.network.decode(mean + noise_std * noise.to(mean))[0]
        return compute_codec_loss(reconstruction - batch["video"], mean, log_variance)

    def save_model(self, directory: Path) -> None:
        """Write a model with the trained codec and an untrained transformer."""
        transformer = create_untrained_transformer(self.architecture, self.config.train.seed)
        save_native_model(directory, self.architecture, self.network, transformer, self.trained_on)
