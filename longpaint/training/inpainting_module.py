"""The LightningModule that trains an adapter, or a whole transformer, to inpaint."""

import weakref
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from longpaint.core.devices import HOST, upload_tensor
from longpaint.core.distributed import get_world_size
from longpaint.core.dotted_keys import get_short_name
from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash
from longpaint.core.plugins import is_built_in, plugin_scope
from longpaint.core.versions import list_stage_versions
from longpaint.data.groups import list_signatures
from longpaint.data.screening import UnscreenedClips
from longpaint.models.base import VideoModel
from longpaint.models.conditioning.base import Conditioning
from longpaint.models.conditioning.inputs import ConditioningInputs
from longpaint.models.conditioning.strategies import build_conditioning
from longpaint.models.lora.adapter import Adapter, AdapterRecord, find_adapter
from longpaint.models.lora.attachment import attach_for_training
from longpaint.models.pretrained.model import DESCRIPTION_FILE, NativeModel, save_native_model
from longpaint.models.wan.codec import WanCodec
from longpaint.models.wavelet.codec import WaveletCodec
from longpaint.sampling.schedules import shift_sigma
from longpaint.training.base_module import BaseTrainingModule
from longpaint.training.checks import check_trainable
from longpaint.training.data import Batch, ClipDataModule
from longpaint.training.encoding_cache import EncodingCache
from longpaint.training.loss_tiles import LossTile
from longpaint.training.losses import InpaintingLoss
from longpaint.training.resolution import open_training_model, resolve_training_config
from longpaint.training.settings import TrainConfig, select_hashed_arguments


class InpaintingModule(BaseTrainingModule):
    """Flow matching, with `loss.terms` applied to the velocity v or the estimate x̂ = z_σ - σ·v of the clean clip.

    It logs `train/loss` and `val/loss`. Its checkpoints hold the config and the trained weights, and no frozen ones.

    Args:
        config: A `TrainConfig`, or its keys and values.
        model: A loaded model to train in place, whose defaults are already filled into `config`. It stays on its
            device, and `close` restores it. By default, the model that `config` names is loaded.
    """

    @plugin_scope()
    def __init__(self, config: TrainConfig | Mapping[str, Any], model: VideoModel | None = None) -> None:
        config = config if isinstance(config, TrainConfig) else TrainConfig().updated(config)
        settings, is_shared_model = config.train, model is not None
        if settings.target == "codec":
            raise LongpaintError("train.target: InpaintingModule cannot train a codec; use longpaint.train")
        if model is None:
            config = resolve_training_config(config, model := open_training_model(config))
            model.move_to(HOST)  # until the Trainer has selected a device
            check_trainable(model, config, find_adapter(model, settings.init))
        base_parameters = {}
        if settings.target == "base":
            assert isinstance(model, NativeModel)
            model.backbone = model.create_backbone(model.load_transformer(torch.float32))
            base_parameters = dict(model.backbone.transformer.named_parameters())
        with ExitStack() as stack:
            transformer, loras = model.backbone.transformer, {} if base_parameters else config.paint.loras
            scale = (settings.alpha or settings.rank) / settings.rank
            adapter = stack.enter_context(
                attach_for_training(transformer, _create_adapter(model, config), loras, scale, settings.dropout)
            )
            shard = is_shared_model and settings.strategy == "fsdp" and get_world_size() > 1
            stack.enter_context(model.backbone.enable_training(config.train.checkpoint_fraction, shard))
            if not shard:  # a step costs about three forward passes
                model.backbone.plan_passes(3 * (config.train.steps or 0) * settings.accumulate)
            super().__init__(config, transformer, base_parameters | adapter.parameters)
            self.model, self.loss, self._adapter = model, InpaintingLoss(config.loss, settings.shift), adapter
            self._is_shared_model, self._trained_on = is_shared_model, set(adapter.initial.record.trained_on)
            self._signatures, self._collects_signatures = set(adapter.initial.record.signatures), False
            self.encoding_cache: EncodingCache | None = None
            self._conditionings, self._conditioning_probabilities = _build_conditionings(config)
            self._dropout_layers = [
                layer
                for name, layer in transformer.named_modules()
                if isinstance(layer, nn.Dropout) and ".lora_dropout." in name
            ]
            # Without a finalizer this would run during interpreter shutdown, where peft prints a warning.
            self._detach_adapter = weakref.finalize(self, stack.pop_all().close)

    def close(self) -> None:
        """Detach the adapter from the model."""
        self._detach_adapter()

    def cpu(self) -> Self:
        """Lightning calls this after every run, and it must not move a model that the caller goes on using."""
        return self if self._is_shared_model else super().cpu()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.model.move_to(self.trainer.strategy.root_device)
        if isinstance(data := getattr(self.trainer, "datamodule", None), ClipDataModule):
            prompt, clips = self.config.paint.text.prompt, [*data.training_clips, *data.validation_clips]
            self.model.prepare_text([prompt, *(clip.caption or prompt for clip in clips)])
            if stage == "fit":
                self._trained_on |= {clip.fingerprint for clip in data.training_clips}
                self._collects_signatures = isinstance(data.training_clips, UnscreenedClips)
                self._signatures.update([] if self._collects_signatures else list_signatures(data.training_clips))

    def training_step(self, batch: Batch, batch_idx: int = 0) -> dict[str, Tensor]:
        self._set_dropout_active(True)
        self._signatures.update(batch.get("signatures", ()))
        return super().training_step(batch, batch_idx)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Dropout stays active until here, because activation checkpointing repeats the forward pass."""
        super().backward(loss, *args, **kwargs)
        self._set_dropout_active(False)

    def on_train_end(self) -> None:
        super().on_train_end()
        self._gather_signatures()

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Add noise to a batch, predict the clean clips and compare them with the ground truth.

        Args:
            batch: `video` (B, 3, T, H, W) in [-1, 1], a boolean `mask` (B, 1, T, H, W), B `captions` and a `seed`.

        Returns:
            The scalar to minimize as `loss`, and other scalars to log.
        """
        model, video, mask = self.model, batch["video"], batch["mask"]
        is_mixed_precision = torch.is_autocast_enabled(video.device.type)
        rng = np.random.default_rng([batch["seed"], 1])
        conditioning = self._conditionings[rng.choice(len(self._conditionings), p=self._conditioning_probabilities)]
        model.move_to(video.device)
        if isinstance(model.codec, WanCodec):
            model.codec.checkpointing = bool(self.config.train.checkpointing)
        # The Trainer's precision applies to the transformer only.
        with torch.autocast(video.device.type, enabled=False):
            latents, inputs = self._encode_batch(batch, conditioning)
            # A video's first latent encodes a single frame. Half of the steps drop it, as later windows do.
            start = int(rng.integers(2)) * self.config.train.drop_first_latent if video.shape[2] > 1 else 0
            target, inputs = latents[:, :, start:], inputs.map(lambda tensor: tensor[:, :, start:])
            strata = (rng.permutation(len(video)) + 1 - rng.random(len(video))) / len(video)
            sigma = shift_sigma(torch.tensor(strata, dtype=torch.float32), self.config.train.shift)
            sigma = upload_tensor(sigma, video.device).view(-1, 1, 1, 1, 1)
            noise = torch.from_numpy(rng.standard_normal(inputs.masked_latents.shape, np.float32))
            noise = upload_tensor(noise, video.device)
            x = torch.lerp(target if conditioning.noises_target else inputs.masked_latents, noise, sigma)
            with torch.autograd.graph.save_on_cpu(pin_memory=video.is_cuda) if model.config.offload else nullcontext():
                velocity = self._predict_velocity(x, sigma, inputs, conditioning, batch, is_mixed_precision)
                if self.config.loss.space == "velocity":
                    return self.loss(velocity, noise - target, inputs.holes, sigma)
                estimate = x - sigma * velocity
                if self.config.loss.space == "latent":
                    return self.loss(estimate, target, inputs.holes, sigma)
                previous_latent = latents[:, :, :1] if start else None
                video, mask, host_mask = (part[:, :, start:] for part in (video, mask, batch.get("host_mask", mask)))
                return self._compute_pixel_losses(estimate, previous_latent, video, mask, host_mask, sigma, rng)

    def get_adapter(self) -> Adapter:
        """Return a copy of the current adapter weights, with their record."""
        adapter = self._adapter.to_adapter()
        return replace(adapter, record=replace(adapter.record, **self._describe_training_clips()))

    def save_adapter(self, path: str | Path) -> Path:
        """Write the adapter, for the `adapter` and `train.init` settings.

        Args:
            path: The .safetensors file to write.

        Returns:
            `path`.
        """
        if self.config.train.target != "adapter":
            raise LongpaintError("train.target is base, so the whole transformer was trained; call save_model")
        self.get_adapter().save(Path(path))
        return Path(path)

    def save_model(self, directory: str | Path) -> Path:
        """Write the model that `train.target: base` trained. Any extra input channels become its default adapter.

        Args:
            directory: The directory to write, for the `model` setting.

        Returns:
            `directory`.
        """
        model, adapter = self.model, self.get_adapter()
        if self.config.train.target != "base":
            raise LongpaintError("train.target is adapter, so the model is unchanged; call save_adapter")
        if Path(directory).exists() and not (Path(directory) / DESCRIPTION_FILE).exists():
            raise LongpaintError(f"{directory} exists and is not a model directory; choose another name")
        assert isinstance(model, NativeModel) and isinstance(model.codec, WaveletCodec)
        transformer = model.load_transformer(torch.float32)  # without the adapter's layers
        transformer.load_state_dict(self.trained_parameters, strict=False)
        trained_on = [*model.trained_on, *adapter.record.trained_on]
        save_native_model(Path(directory), model.architecture, model.codec, transformer, trained_on, adapter)
        return Path(directory)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        self._gather_signatures()
        checkpoint["longpaint"] = self._describe_training_clips() | self._describe_weights()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        stored = checkpoint.get("longpaint", {})
        for key, value in self._describe_weights().items():
            if stored.get(key, value) != value:
                raise LongpaintError(f"the checkpoint has {key} = {stored[key]}, not {value}; use its settings")
        self._trained_on.update(stored.get("trained_on", ()))
        self._signatures.update(stored.get("signatures", ()))

    def _gather_signatures(self) -> None:
        """Each rank has the signatures of only the unscreened clips that it sampled."""
        if self._collects_signatures:
            strategy, local_signatures = self.trainer.strategy, set(self._signatures)
            for rank in range(self.trainer.world_size):
                self._signatures |= strategy.broadcast(local_signatures, rank)

    def _describe_training_clips(self) -> dict[str, Any]:
        return {"trained_on": sorted(self._trained_on), "signatures": sorted(self._signatures)}

    def _describe_weights(self) -> dict[str, Any]:
        """Return the settings that give the weights their meaning, and that their shapes do not reveal."""
        settings = self.config.train
        return {
            "model": self.model.identity,
            "train.conditioning": get_short_name(settings.conditioning),
            "train.rank": settings.rank,
            "train.alpha": settings.alpha or settings.rank,
        }

    def _set_dropout_active(self, is_active: bool) -> None:
        for layer in self._dropout_layers:
            layer.train(is_active)

    @torch.no_grad()
    def _encode_batch(self, batch: Batch, conditioning: Conditioning) -> tuple[Tensor, ConditioningInputs]:
        """Return the unmasked clips' latents, or only the first if no other is needed, and the conditioning inputs."""
        model, video, mask = self.model, batch["video"], batch["mask"]
        needs_all_latents = conditioning.needs_complete_latents or self.config.loss.space != "pixel"

        def encode_clips() -> tuple[Tensor, ConditioningInputs]:
            latents, _ = model.codec.encode(video if needs_all_latents else video[:, :, :1], None)
            return latents, conditioning.encode_training_inputs(model.codec, model.geometry, video, mask, latents)

        if not (self.encoding_cache and "content_hash" in batch and is_built_in(type(conditioning))):
            return encode_clips()
        layout = (*conditioning.get_encoding_id(), needs_all_latents, *list_stage_versions("training"))
        key = compute_hash(model.hash_parts("codec"), batch["content_hash"], layout)
        return self.encoding_cache.get_or_encode(key, encode_clips, video.device, self.deferred_reads)

    def _predict_velocity(
        self,
        x: Tensor,
        sigma: Tensor,
        inputs: ConditioningInputs,
        conditioning: Conditioning,
        batch: Batch,
        is_mixed_precision: bool,
    ) -> Tensor:
        model, dtype = self.model, self.model.dtype
        prompts = [caption or self.config.paint.text.prompt for caption in batch["captions"]]
        model.dtype = torch.bfloat16 if is_mixed_precision else dtype  # the backbone sets its own autocast from this
        try:
            return model.backbone.compute_velocity(x, sigma.flatten(), inputs, conditioning, prompts)
        finally:
            model.dtype = dtype

    def _compute_pixel_losses(
        self,
        estimate: Tensor,
        previous_latent: Tensor | None,
        video: Tensor,
        mask: Tensor,
        host_mask: Tensor,
        sigma: Tensor,
        rng: np.random.Generator,
    ) -> dict[str, Tensor]:
        settings, stride, results = self.config.loss, self.model.geometry.space_stride, []
        for clips in [slice(None)] if settings.tiles == 1 else [slice(index, index + 1) for index in range(len(video))]:
            tile = LossTile.sample_tile(host_mask[clips], settings, rng, stride)
            context = None if previous_latent is None else previous_latent[clips]
            prediction = tile.decode_latents(self.model.codec, estimate[clips], context, stride)
            target, tile_mask = (tile.scored.crop_tensor(tensor[clips], stride) for tensor in (video, mask))
            results.append(self.loss(prediction, target, tile_mask, sigma[clips], tile.weight))
        return {name: torch.stack([losses[name] for losses in results]).mean() for name in results[0]}


def _build_conditionings(config: TrainConfig) -> tuple[list[Conditioning], np.ndarray]:
    """Return `train.conditioning` and those of `train.mix`, with their probabilities."""
    main, mix = config.train.conditioning, config.train.mix
    others = {name: probability for name, probability in mix.items() if name != main}
    # A mix that names the main conditioning sets its probability.
    main_probability = next((mix[name] for name in mix if name == main), 1 - sum(mix.values()))
    probabilities = np.array([main_probability, *others.values()])
    return [build_conditioning(choice) for choice in (main, *others)], probabilities / probabilities.sum()


def _create_adapter(model: VideoModel, config: TrainConfig) -> Adapter:
    """Return a new adapter, with the weights and training clips of `train.init` if that is set."""
    settings = config.train
    initial = find_adapter(model, settings.init)
    recipe = {key: value for key, value in config.to_dict().items() if key.startswith(("train.", "loss."))}
    recipe |= {"train.init": Path(settings.init).name, "trainer": select_hashed_arguments(config.trainer)}
    rank = settings.rank if settings.target == "adapter" else 0
    trained_on, signatures = (initial.record.trained_on, initial.record.signatures) if initial else ([], [])
    record = AdapterRecord(
        settings.conditioning, rank, model.identity, trained_on, _remove_directories(recipe), signatures
    )
    adapter = Adapter.create_untrained(model, record, settings.seed, settings.target_modules)
    return replace(adapter, weights=adapter.weights | initial.weights) if initial else adapter


def _remove_directories(value: Any) -> Any:
    """Adapters get published, and an absolute path can reveal a user name."""
    if isinstance(value, dict):
        return {key: _remove_directories(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_remove_directories(item) for item in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
