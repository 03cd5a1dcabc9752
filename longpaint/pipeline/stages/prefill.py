"""Run a prefill on one shot, and store the pixels that it adds."""

from collections import deque
from collections.abc import Iterator

from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import build_plugin, describe_plugin
from longpaint.core.settings import PluginChoice
from longpaint.media.pixels import Array, zero_masked_pixels
from longpaint.pipeline.footage import MaskedFrame
from longpaint.pipeline.prefill.base import Prefill
from longpaint.pipeline.prefill.flow import FlowPrefill
from longpaint.pipeline.prefill.store import Patch, PrefillStore


def build_prefill(choice: PluginChoice | None, static_camera: str | None = None) -> Prefill | None:
    if choice is None or choice == "none":
        return None
    prefill = build_plugin(Prefill, "prefill", choice)
    if isinstance(prefill, FlowPrefill):
        prefill.detects_static_camera = static_camera in ("prefill", "background")
    return prefill


def prefill_shot(prefill: Prefill, frames: Iterator[MaskedFrame], store: PrefillStore) -> Iterator[MaskedFrame]:
    """Yield the prefilled frames and remaining masks. The prefill never sees masked pixels, and changes no others."""
    pending = deque[tuple[Array | None, Array]]()

    def read_masked_frames() -> Iterator[MaskedFrame]:
        for source, mask in frames:
            pending.append((None if prefill.preserves_known_pixels else source, mask))
            yield zero_masked_pixels(source, mask), mask.copy()

    error = LongpaintError(
        f"prefill: {describe_plugin(prefill)} must yield one frame and mask per input frame, of the same size"
    )
    for pair in prefill.fill(read_masked_frames()) or ():
        shapes = [getattr(array, "shape", None) for array in pair] if isinstance(pair, tuple | list) else None
        if not pending or shapes != [(*pending[0][1].shape, 3), pending[0][1].shape]:
            raise error
        (filled, remaining_mask), (source, mask) = pair, pending.popleft()
        store.append_patch(patch := Patch.from_frame(mask, filled, remaining_mask != 0))
        yield patch.apply_to(filled if source is None else source, mask)
    if next(frames, None) is not None or pending:
        raise error
