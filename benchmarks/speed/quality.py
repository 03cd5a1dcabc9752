"""Whether an approximate speed-up keeps wan-nano's quality on held-out clips."""

from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.training import LOSS_TILES
from longpaint import StudyConfig
from longpaint.analysis.intervals import compute_clip_mean, estimate_paired_difference
from longpaint.core.progress import ignore_progress
from longpaint.data.masks import build_mask_generator
from longpaint.evaluation.cases import Case
from longpaint.studies.compare import Comparison

PAPER_SETTINGS = {
    "adapter": "train",
    "train.conditioning": "masked-latent",
    "eval.size": "224x128",
    "sampler.start": 0.7,
}
CHANGES = {
    "inpaint": ({"fast": True}, {"eval.masks": "medium", "eval.seeds": 4}),
    "outpaint": ({"fast": True}, {"eval.masks": "sides-25"}),
    "train-tiles": ({"loss.tiles": LOSS_TILES}, PAPER_SETTINGS),
}
"""For each row, the approximation to enable and the settings under which it is checked."""
SHARED_SETTINGS = {
    "eval": {"clips": 16, "frames": 41, "metrics": "psnr,fill,lpips", "lpips_every": 20, "raw": False, "videos": 0},
    "sampler": {"steps": 4, "shift": 1},
    "wandb.mode": "disabled",
}
TINY_SETTINGS = {"eval.clips": 2, "eval.frames": 5, "eval.size": "48x32", "train.steps": 1, "train.size": "32x32"}


class RandomMaskCase(Case):
    """Each seed also draws a new mask. With one mask per clip, the interval would be wider than the tolerance."""

    def create_footage(self, settings):
        footage = super().create_footage(settings)
        mask = build_mask_generator("train.masks", self.mask).create_sequence(
            footage.size, np.random.default_rng(self.seed)
        )
        return replace(footage, masks=lambda: map(mask, range(footage.length))) if self.seed_index else footage


def check_quality(workload, name):
    """Return the largest loss within each 95% interval: in dB for PSNR, and as a fraction for the others."""
    change, overrides = CHANGES[name]
    study = {"variants": {"exact": {}, "fast": change}, "eval.data": workload.data, "data": workload.train_data}
    if workload.wan_size == "tiny":
        overrides = overrides | TINY_SETTINGS
    with TemporaryDirectory() as directory:
        config = StudyConfig().updated(SHARED_SETTINGS).updated(overrides | study | {"cache.dir": f"{directory}/cache"})
        comparison = Comparison("compare", config, f"{directory}/run", ignore_progress)
        comparison.study.cases = [
            RandomMaskCase(case.clip, case.mask, case.seed_index) for case in comparison.study.cases
        ]
        with comparison.study.connect_store():
            exact, fast = (record.rows for _, record in comparison.run_queue())
    psnr, lpips, sharpness = (
        estimate_paired_difference(fast, exact, key) for key in ("hole_psnr", "lpips", "sharpness")
    )
    worst_losses = {
        "hole_psnr": psnr["margin"] - psnr["mean"],
        "lpips": (lpips["mean"] + lpips["margin"]) / compute_clip_mean(exact, "lpips"),
        "sharpness": (sharpness["margin"] - sharpness["mean"]) / compute_clip_mean(exact, "sharpness"),
    }
    is_equal = worst_losses["hole_psnr"] <= 0.2 and worst_losses["lpips"] <= 0.02 and worst_losses["sharpness"] <= 0.05
    return {
        "equal": bool(is_equal),
        **{key: round(float(value), 4) for key, value in worst_losses.items()},
    }
