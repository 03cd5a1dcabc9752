"""Track objects through streamed frames with transformers' SAM 2 video model."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional

from longpaint.core.errors import LongpaintError, get_first_line
from longpaint.core.hub import fetch_file
from longpaint.media.pixels import Array, to_8_bit
from longpaint.segmentation.settings import ObjectPrompt, SegmentSettings

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NEGATIVE_LABEL, POSITIVE_LABEL, TOP_LEFT_LABEL, BOTTOM_RIGHT_LABEL = range(4)
FEATURE_STRIDES = (4, 8, 16)
DEFAULT_ROPE_THETA = 10_000


class Sam2Tracker:
    """Holds only the state that the model can still attend to, so memory does not grow with the frame count.

    transformers' processor is not used: it requires torchvision, and has a fixed resolution.
    """

    def __init__(self, settings: SegmentSettings, size: tuple[int, int]) -> None:
        """`size` is the video's (width, height), which prompts and masks refer to."""
        self.size, self.resolution = size, settings.resolution
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.uses_bfloat16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.model = _load_model(settings.model, settings.resolution).to(self.device)

    def resize_frame(self, frame: Array) -> Image.Image:
        return Image.fromarray(to_8_bit(frame)).resize((self.resolution, self.resolution), Image.Resampling.BICUBIC)

    def track_objects(
        self, images: Iterable[tuple[int, Image.Image]], prompts: Sequence[ObjectPrompt], reverse: bool
    ) -> Iterator[tuple[int, Array]]:
        """Track each object from its prompt's frame onward, in one direction.

        Args:
            images: Consecutive frame indices, each with its result of `resize_frame`.
            prompts: One for each object.
            reverse: Whether the indices decrease.

        Yields:
            Each frame index with bool masks (objects, H, W). A mask is empty before the object's prompt frame.
        """
        # A session has one object, because all objects of a session must start on the same frame.
        sessions = [self._create_session(prompt) for prompt in prompts]
        for session in sessions:
            session.cache = sessions[0].cache  # the image encoder then runs once per frame
        for index, image in images:
            pixels = _normalize_image(image)
            masks = np.zeros((len(prompts), *self.size[::-1]), bool)
            for mask, prompt, session in zip(masks, prompts, sessions, strict=True):
                if index <= prompt.frame if reverse else index >= prompt.frame:
                    mask[:] = self._predict_mask(session, index, pixels, reverse)
                    self._evict_state(session, index)
            yield index, masks

    def _create_session(self, prompt: ObjectPrompt) -> Any:
        from transformers import Sam2VideoInferenceSession

        points = [*prompt.points, *prompt.negative_points]
        labels = [POSITIVE_LABEL] * len(prompt.points) + [NEGATIVE_LABEL] * len(prompt.negative_points)
        if prompt.box:
            left, top, width, height = prompt.box
            points = [(left, top), (left + width - 1, top + height - 1), *points]
            labels = [TOP_LEFT_LABEL, BOTTOM_RIGHT_LABEL, *labels]
        # Pixel centers are scaled. The prompt encoder adds the half pixel back.
        coordinates = (torch.tensor(points) + 0.5) * self.resolution / torch.tensor(self.size) - 0.5
        session = Sam2VideoInferenceSession(
            inference_device=self.device,
            inference_state_device=self.device,
            video_storage_device=self.device,
            dtype=torch.float32,
        )
        inputs = {"point_coords": coordinates[None, None], "point_labels": torch.tensor([[labels]], dtype=torch.int32)}
        session.add_point_inputs(session.obj_id_to_idx(0), prompt.frame, inputs)
        session.obj_with_new_inputs = [0]
        return session

    def _predict_mask(self, session: Any, index: int, pixels: Tensor, reverse: bool) -> Array:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.uses_bfloat16):
            logits = self.model(session, frame_idx=index, frame=pixels, reverse=reverse).pred_masks
        return (functional.interpolate(logits.float(), self.size[::-1], mode="bilinear")[0, 0] > 0).cpu().numpy()

    def _evict_state(self, session: Any, index: int) -> None:
        history_length = max(self.model.config.num_maskmem, self.model.config.max_object_pointers_in_encoder)
        outputs = session.output_dict_per_obj[0]["non_cond_frame_outputs"]
        for stale_index in [other for other in outputs if abs(other - index) >= history_length]:
            del outputs[stale_index]
        outputs.get(index, {}).pop("high_res_masks", None)  # already encoded as a memory
        session.processed_frames.clear()
        session.frames_tracked_per_obj[0].clear()


def _normalize_image(image: Image.Image) -> Tensor:
    """Return the model's input (3, resolution, resolution)."""
    pixels = torch.from_numpy(np.array(image, np.float32)) / 255
    return ((pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)).permute(2, 0, 1)


def _fetch_model_file(source: str, name: str) -> Path:
    if path := fetch_file(source, name):
        return path
    raise LongpaintError(f"model {source} has no {name}; give a SAM 2 model such as {SegmentSettings().model}")


def _load_config(source: str, resolution: int) -> Any:
    from transformers import Sam2VideoConfig

    values, _ = Sam2VideoConfig.get_config_dict(_fetch_model_file(source, "config.json"))
    if values.get("model_type") != Sam2VideoConfig.model_type:
        raise LongpaintError(f"model {source} is not a SAM 2 video model; give one such as {SegmentSettings().model}")
    # The published configs state the default under a deprecated key, which makes transformers log a warning.
    if values.get("memory_attention_rope_theta") == DEFAULT_ROPE_THETA:
        del values["memory_attention_rope_theta"]
    config = Sam2VideoConfig.from_dict(values)
    config.image_size = config.prompt_encoder_config.image_size = resolution
    config.vision_config.backbone_config.image_size = [resolution, resolution]
    config.vision_config.backbone_feature_sizes = [[resolution // stride] * 2 for stride in FEATURE_STRIDES]
    config.memory_attention_rope_feat_sizes = config.vision_config.backbone_feature_sizes[-1]
    return config


def _load_model(source: str, resolution: int) -> Any:
    from transformers import Sam2VideoModel
    from transformers.utils import logging

    had_progress_bar = logging.is_progress_bar_enabled()
    try:
        config = _load_config(source, resolution)
        directory = _fetch_model_file(source, "model.safetensors").parent
        logging.disable_progress_bar()
        model, report = Sam2VideoModel.from_pretrained(
            directory,
            config=config,
            use_safetensors=True,
            dtype=torch.float32,
            attn_implementation="sdpa",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise LongpaintError(f"cannot load model {source} ({get_first_line(error)}); download it again") from None
    finally:
        if had_progress_bar:
            logging.enable_progress_bar()
    # transformers would initialize these weights randomly.
    if report["missing_keys"] or report["mismatched_keys"]:
        raise LongpaintError(f"the weights of model {source} do not match its config.json; download it again")
    return model.eval()
