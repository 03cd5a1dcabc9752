"""The flow prefill."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice, pairwise

import cv2
import numpy as np
import torch

from longpaint.core.plugins import register
from longpaint.core.threads import map_ahead
from longpaint.media.flow import warp_image
from longpaint.pipeline.footage import MaskedFrame
from longpaint.pipeline.prefill.base import Prefill
from longpaint.pipeline.prefill.motion import FrameView, Motion, compose_motion, estimate_pair_motion
from longpaint.pipeline.prefill.propagation import SourceFrame, propagate_pixels
from longpaint.pipeline.prefill.static_camera import StaticScene
from longpaint.pipeline.prefill.store import Patch

MAX_BUFFER_BYTES = 1_200_000_000
MAX_THREAD_COUNT = 8
MAX_FLOW_DIFFERENCE = 0.5
"""In cells. If the dense flow and the camera flow differ by more inside the hole, both give a source."""


@register("flow")
class FlowPrefill(Prefill):
    """Propagates known pixels along completed optical flow."""

    preserves_known_pixels = True
    detects_static_camera = False
    """Set from the `static_camera` setting."""

    def __init__(self, reach: int = 128, sparse: bool = False) -> None:
        """Sources are within `reach` frames. The earliest includes its own prefill, so pixels propagate indefinitely.

        `sparse` uses about half as many source frames.
        """
        if not 1 <= reach <= 4096:
            raise ValueError("reach must be from 1 to 4096")
        self.reach, self.sparse = int(reach), bool(sparse)

    def fill(self, shot: Iterable[MaskedFrame]) -> Iterator[MaskedFrame]:
        stream = iter(shot)
        for first in islice(stream, 1):
            max_reach = max(1, MAX_BUFFER_BYTES // (2 * 4 * first[0][..., 0].nbytes))
            reach = min(self.reach, max_reach)
            thread_count = min(torch.get_num_threads(), MAX_THREAD_COUNT, reach)
            # Flow is not needed for frames more than `reach` + 1 before the first hole.
            leading_frames = deque[MaskedFrame]()
            for frame, mask in chain([first], stream):
                leading_frames.append((frame, mask))
                if mask.any():
                    yield from _propagate_shot(
                        chain(_drain_queue(leading_frames), stream),
                        reach,
                        self.sparse,
                        thread_count,
                        self.detects_static_camera,
                    )
                elif len(leading_frames) > reach + 1:
                    yield leading_frames.popleft()
            yield from leading_frames


def _drain_queue[T](queue: deque[T]) -> Iterator[T]:
    while queue:
        yield queue.popleft()


def _list_source_distances(max_distance: int, sparse: bool) -> list[int]:
    """Return 1, 2, 3, 4, 6, 8, 12... (only powers of two if `sparse`), and `max_distance`."""
    steps = {base << power for power in range(max_distance.bit_length()) for base in ((1,) if sparse else (1, 3))}
    return sorted(step for step in steps | {max_distance} if 0 < step <= max_distance)


def _create_sources(
    target: FrameView, view: FrameView, pixel_view: FrameView, motion: Motion, frame_distance: int
) -> Iterator[SourceFrame]:
    """Yield `pixel_view`, which is `view` or its prefilled copy, aligned by dense flow and by camera flow."""
    if source := SourceFrame.from_motion(target, pixel_view, motion.flow, frame_distance):
        yield source
    camera_flow = motion.compute_camera_flow()
    differs = cv2.norm(camera_flow, motion.flow, cv2.NORM_INF, (~target.known).view(np.uint8)) > MAX_FLOW_DIFFERENCE
    if differs and (source := SourceFrame.from_motion(target, pixel_view, camera_flow, frame_distance)):
        # Without the background weight, each source would add a copy of every moving object.
        yield replace(source, weight=source.weight * warp_image(view.background_weight, camera_flow))


def _collect_sources(
    views: list[FrameView], target_index: int, pixel_views: dict[int, FrameView], scene: StaticScene | None
) -> Iterator[SourceFrame]:
    """Yield the sources of `views[target_index]`. `pixel_views` has the frames to copy from, by offset."""
    target = views[target_index]
    for offset, pixel_view in pixel_views.items():
        view = views[target_index + offset]
        if motion := compose_motion(views, target_index, offset):
            sources = _create_sources(target, view, pixel_view, motion, abs(offset))
            yield from scene.restrict_sources(sources, view, motion, offset) if scene else sources


def _propagate_shot(
    shot: Iterable[MaskedFrame], reach: int, sparse: bool, thread_count: int, detects_static_camera: bool = False
) -> Iterator[MaskedFrame]:
    patches: dict[FrameView, Patch] = {}

    def fill_frame(neighborhood: tuple[list[FrameView], int]) -> tuple[FrameView, Patch, MaskedFrame]:
        views, target_index = neighborhood
        target = views[target_index]
        offsets = [-distance for distance in _list_source_distances(target_index, sparse)]
        offsets += _list_source_distances(len(views) - 1 - target_index, sparse)
        pixel_views = {} if target.known.all() else {offset: views[target_index + offset] for offset in offsets}
        if earliest := pixel_views.get(-reach):
            pixel_views[-reach] = FrameView.from_frame(*patches[earliest].apply_to(*earliest.split_pixels()))
        scene = StaticScene.from_views(target, pixel_views) if detects_static_camera else None
        frame, hole = propagate_pixels(target, list(_collect_sources(views, target_index, pixel_views, scene)))
        # A passing object must not persist as if it were background.
        transient_mask = hole | scene.create_object_mask() if scene else hole
        return target, Patch.from_frame(target.hole, frame, transient_mask), (frame, hole)

    with ThreadPoolExecutor(thread_count) as pool:
        flow_inputs = map_ahead(
            pool, lambda pair: (view := FrameView.from_frame(*pair), view.create_flow_input()), shot, thread_count
        )
        first = next(flow_inputs)
        pairs = pairwise(chain([first], flow_inputs))
        views = map_ahead(pool, lambda pair: estimate_pair_motion(*pair), pairs, thread_count)
        neighborhoods = _iterate_neighborhoods(chain([first[0]], views), reach)
        for view, patch, result in map_ahead(pool, fill_frame, neighborhoods, thread_count):
            patches[view] = patch
            if len(patches) > reach:
                del patches[next(iter(patches))]
            yield result


def _iterate_neighborhoods(views: Iterator[FrameView], reach: int) -> Iterator[tuple[list[FrameView], int]]:
    """For each view, yield the views within `reach` of it and its index among them."""
    buffer, target_index = list(islice(views, reach + 1)), 0
    while target_index < len(buffer):
        yield buffer, target_index
        buffer, target_index = [*buffer[target_index == reach :], *islice(views, 1)], min(target_index + 1, reach)
