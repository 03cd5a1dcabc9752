"""Records of any number of variants, with long names, which need no model."""

import numpy as np

from longpaint.analysis.records import Record, Results
from longpaint.metrics.names import METRICS

SEARCHED_KEYS = ["loss.lambda", "sampler.window", "sampler.overlap", "sampler.solver"]
FEW_METRICS = ["fill_score", "hole_psnr", "psnr", "ssim", "lpips", "seam", "nfe", "seconds"]
SOLVERS = ["euler", "multistep", {"name": "my_package.solvers.ExponentialIntegrator", "order": 3}]


def create_results(variant_count, is_sweep=False, metric_names=METRICS):
    rng, records = np.random.default_rng(0), []
    metrics = [info for info in map(METRICS.get, metric_names) if not info.feature_field]
    for index in range(variant_count):
        values = [round(rng.random(), 4), 9 + 8 * (index % 5), 4 * (index // 5 % 4), SOLVERS[index % 3]]
        changes = dict(zip(SEARCHED_KEYS, values, strict=True))
        frame_count = 33 if is_sweep else 33 * (1 + index % 2)
        means = {info.name: rng.uniform(0.2, 0.9) if info.decimals > 2 else rng.uniform(15, 35) for info in metrics}
        rows = [
            {"clip": f"clip {clip}.mp4", "mask": mask, "case": f"{clip} {mask}", "seed": 0, "frames": frame_count}
            | {"fps": 24.0, "video": None, "curve": rng.uniform(5, 30, 33).tolist(), "window_starts": [9, 17]}
            | {name: mean * rng.uniform(0.95, 1.05) for name, mean in means.items()}
            for clip in range(3)
            for mask in ("interior", "border")
        ]
        name = f"loss.lambda = {values[0]}, window = {values[1]}, overlap = {values[2]}, seed = {index}"
        config = changes | {"method": "model", "adapter": "train", "eval.frames": frame_count}
        trial = index if is_sweep else None
        records.append(Record(f"trial {index}" if is_sweep else name, changes, config, rows, adapter="a", trial=trial))
    verb, searched = ("sweep", SEARCHED_KEYS) if is_sweep else ("compare", [])
    return Results(verb, "fill_score", records, {"hardware": "none"}, [], searched=searched)
