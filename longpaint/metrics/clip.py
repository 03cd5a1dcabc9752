"""CLIP similarity between frames and a prompt."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.core.plugins import register
from longpaint.media.pixels import Array, to_8_bit
from longpaint.metrics.base import FrameMetric, Sample
from longpaint.metrics.batches import disable_tf32, find_box
from longpaint.metrics.settings import ScoreSettings
from longpaint.metrics.weights import load_transformers_model, locate_weights


@lru_cache(maxsize=1)
def _load_clip(directory: Path, device: torch.device) -> tuple[Any, Any]:
    from transformers import CLIPModel, CLIPProcessor

    model = load_transformers_model(CLIPModel, directory, device)
    try:
        return model, CLIPProcessor.from_pretrained(directory)
    except (OSError, ValueError) as error:
        raise LongpaintError(f"cannot load CLIP's processor from {directory}: {get_first_line(error)}") from None


@register("clip")
class ClipScore(FrameMetric):
    """100 times the cosine similarity of frame and prompt embeddings. Without a prompt there is no score."""

    name = "clip_score"

    @disable_tf32()
    def configure(self, settings: ScoreSettings, device: torch.device, prompt: str) -> None:
        super().configure(settings, device, prompt)
        self.network, self.processor = _load_clip(locate_weights("clip", settings.weights), device)
        max_length = self.network.config.text_config.max_position_embeddings
        tokens = self.processor.tokenizer(prompt, truncation=True, max_length=max_length, return_tensors="pt")
        self.text_features = self.network.get_text_features(**tokens.to(device)).pooler_output

    def update(self, sample: Sample) -> None:
        self._record_image(sample.result)

    @disable_tf32()
    def _record_image(self, image: Array) -> None:
        if self.prompt:
            pixels = self.processor.image_processor(Image.fromarray(to_8_bit(image)), return_tensors="pt")
            image_features = self.network.get_image_features(**pixels.to(self.device)).pooler_output
            similarity = float(torch.cosine_similarity(image_features, self.text_features))
            self.record_value(self.name, 100 * max(0, similarity))


@register("box_clip")
class BoxClipScore(ClipScore):
    """The CLIP score of the mask's bounding box, in the frames that have a hole."""

    name = "box_clip_score"

    def update(self, sample: Sample) -> None:
        if sample.mask is not None and sample.mask.any():
            self._record_image(sample.result[find_box([sample.mask])[1:]])
