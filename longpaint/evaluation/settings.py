"""Settings for evaluating one variant."""

from typing import Annotated, Literal

from pydantic import Field

from longpaint.core.ranges import Range
from longpaint.core.settings import Plugin, PluginList, Settings, Tag
from longpaint.data.settings import EvalDataSettings
from longpaint.metrics.settings import ScoreSettings
from longpaint.pipeline.settings import PaintConfig
from longpaint.training.settings import TrainConfig


class EvalSettings(Settings):
    scoring: Annotated[ScoreSettings, Tag.INLINE] = ScoreSettings()
    source: Annotated[EvalDataSettings, Tag.INLINE] = EvalDataSettings()
    frames: Annotated[int | None, Range(1, 200_000)] = None
    """Score only this many frames of each clip. Generated scenes have 97 by default."""
    fit: Literal["crop", "stretch"] = "crop"
    """'stretch' resamples as ProPainter does: bilinear frames and nearest masks."""
    masks: Annotated[PluginList, Field(min_length=1)] = ["interior", "border"]
    """Each clip gets one seeded mask from each of these generators. 'own' is the clip's own mask."""
    dilate: Annotated[int, Range(0, 1000)] = 0
    """Dilate masks this many times with a 3x3 cross."""
    average: Literal["clips", "frames"] = "clips"
    """Means weight each clip equally, or by its frame count as ProPainter does."""
    seeds: Annotated[int, Range(1, 1000)] = 1
    """Noise seeds for each clip and mask."""
    training_seeds: Annotated[int, Range(1, 100)] = 1
    """Train each adapter this many times, so that intervals include the variance of training."""
    converged: Annotated[int | None, Range(0, 4000)] = None
    """Evaluations per window of the reference solution for solver error; 0 for none. By default, a comparison of
    solvers uses 4x the evaluations of its most expensive variant, and at least 64."""
    videos: Annotated[int, Range(0, 100_000)] = 2
    """Videos to keep for each variant. The report adds the worst case."""


class CacheSettings(Settings):
    dir: Annotated[str | None, Tag.UNHASHED] = None
    """The default is $LONGPAINT_CACHE, or else the user's cache directory."""
    gb: Annotated[float, Range(0, 1_000_000), Tag.UNHASHED] = 20.0
    """Beyond this size, the least recently used entries are deleted."""


class VariantConfig(Settings):
    """How one variant is trained, painted and scored."""

    training: Annotated[TrainConfig, Tag.INLINE] = TrainConfig()
    method: Plugin = "model"
    """'model', a reference (grey, telea, flow, codec), your own Method class or a directory of results."""
    eval: EvalSettings = EvalSettings()

    @property
    def paint(self) -> PaintConfig:
        return self.training.paint
