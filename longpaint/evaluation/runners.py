"""Paint a case with a `Method`, or read another tool's result for it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch

from longpaint.core import versions
from longpaint.core.errors import LongpaintError
from longpaint.core.hashing import compute_hash, hash_path
from longpaint.core.plugins import build_plugin, describe_plugin, list_code_hashes
from longpaint.core.settings import PluginChoice
from longpaint.data.layouts import find_media, remove_clip_suffix
from longpaint.evaluation.cases import Case
from longpaint.evaluation.methods import Method, fill_gray
from longpaint.evaluation.resources import ResourceMonitor
from longpaint.media.pixels import to_8_bit
from longpaint.media.reading import Video, open_video
from longpaint.metrics.base import Sample
from longpaint.pipeline.footage import Footage
from longpaint.pipeline.settings import PaintConfig

Costs = dict[str, Any]


class CaseRunner(ABC):
    device = torch.device("cpu")
    is_timed = True

    @abstractmethod
    def compute_key(self, case: Case) -> str:
        """Return a hash that, with the case's own key, determines the result."""

    @abstractmethod
    def paint(self, case: Case, footage: Footage, monitor: ResourceMonitor, costs: Costs) -> Iterator[Sample]:
        """Yield each frame, and add any counts of the work to `costs`."""

    def warm_up(self) -> None:  # noqa: B027
        """Load what painting needs, before the timing starts."""


@dataclass
class MethodRunner(CaseRunner):
    choice: PluginChoice
    config: PaintConfig

    @cached_property
    def method(self) -> Method:
        return build_plugin(Method, "method", self.choice)

    def warm_up(self) -> None:
        assert self.method

    def compute_key(self, case: Case) -> str:
        prompt = case.get_prompt(self.config.text.prompt)
        return compute_hash(self.choice, list_code_hashes([self.choice]), prompt, self.config.seed)

    def paint(self, case: Case, footage: Footage, monitor: ResourceMonitor, costs: Costs) -> Iterator[Sample]:
        masked_footage = replace(
            footage, frames=lambda: fill_gray(footage), masks=lambda: map(np.copy, footage.masks())
        )
        results = self.method.paint(
            masked_footage, case.get_prompt(self.config.text.prompt), self.config.seed + case.seed
        )
        costs |= {} if list_code_hashes([self.choice]) else {"nfe": 0}
        for pair, result in zip_longest(footage, () if results is None else results):
            if (
                not pair
                or not isinstance(result, np.ndarray)
                or (result.shape, result.dtype) != (pair[0].shape, np.uint8)
            ):
                raise LongpaintError(
                    f"method: {describe_plugin(self.method)} must return {footage.length} uint8 arrays of shape "
                    f"{(*footage.size[::-1], 3)}"
                )
            frame, mask = pair
            yield Sample(frame, np.where(mask[..., None], result, frame), mask)


def get_task_path(root: Path, case: Case) -> Path:
    """Return where a case is exported, and where another tool's result for it is expected."""
    return root / case.mask_name / remove_clip_suffix(Path(case.clip.name))


def check_distinct_task_paths(cases: Iterable[Case]) -> None:
    clip_names: dict[Path, str] = {}
    for case in cases:
        if (other := clip_names.setdefault(get_task_path(Path(), case), case.clip.name)) != case.clip.name:
            raise LongpaintError(f"{other} and {case.clip.name} would share one task directory; rename one")


@dataclass
class ExternalRunner(CaseRunner):
    """Known pixels are restored, as for every method. The unmodified frames give the raw scores.

    A paired benchmark restores none, because removing an object also changes its shadow and reflection.
    """

    directory: Path
    is_timed = False

    def open_result(self, case: Case, shape: tuple[tuple[int, int], int]) -> Video:
        video, ((width, height), length) = open_video(self._find_result(case)), shape
        if (video.size, len(video)) != shape:
            raise LongpaintError(
                f"{video.path} has {len(video)} frames of {video.size[0]}x{video.size[1]}, "
                f"but the task has {length} of {width}x{height}; they must match"
            )
        return video

    def compute_key(self, case: Case) -> str:
        return compute_hash(hash_path(self._find_result(case)), versions.DECODING_VERSION)

    def paint(self, case: Case, footage: Footage, monitor: ResourceMonitor, costs: Costs) -> Iterator[Sample]:
        results = map(to_8_bit, self.open_result(case, (footage.size, footage.length)))
        for (frame, mask), raw in zip(footage, results, strict=True):
            yield Sample(frame, raw if case.truth else np.where(mask[..., None], raw, frame), mask, raw)

    def _find_result(self, case: Case) -> Path:
        if path := find_media(task_path := get_task_path(self.directory, case)):
            return path
        raise LongpaintError(
            f"method {self.directory} has no result for {task_path.relative_to(self.directory)}; add one"
        )
