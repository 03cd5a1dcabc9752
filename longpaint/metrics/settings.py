"""What to measure."""

from typing import Annotated, Literal

from longpaint.core.dotted_keys import split_choice
from longpaint.core.ranges import Range
from longpaint.core.settings import PluginChoice, PluginList, Settings

NetworkMetric = Literal["lpips", "lpips_alex", "clip", "dino", "vfid"]
STRIDED_METRICS = ("lpips", "lpips_alex", "background_lpips")
"""The metrics that `lpips_every` applies to."""


class ScoreSettings(Settings):
    """All settings of `score`. In a study they have the prefix `eval.`."""

    metrics: PluginList = ["psnr", "ssim", "fill", "lpips"]
    """Any of psnr, ssim, fill, lpips (VGG), lpips_alex, background_lpips, tlpips, ssim65, warp, clip, box_clip, dino,
    vfid, fvd, shapes and your own VideoMetric classes."""
    lpips_every: Annotated[int, Range(0, 200_000)] = 1
    """Measure LPIPS on every nth frame; 0 leaves it out."""
    weights: dict[NetworkMetric, str] = {}
    """Local weights, as {lpips: FILE, lpips_alex: FILE, clip: DIRECTORY, dino: DIRECTORY, vfid: FILE}."""
    raw: bool = True
    """Also compute SSIM and LPIPS of a model's output before known pixels are restored. PSNR always is."""
    has_truth: bool = True
    """False for edits, where the original content of the hole is not the right answer."""

    def list_choices(self) -> list[PluginChoice]:
        return [choice for choice in self.metrics if self.lpips_every or choice not in STRIDED_METRICS]

    def list_names(self) -> list[str]:
        return [split_choice(choice)[0] for choice in self.list_choices()]
