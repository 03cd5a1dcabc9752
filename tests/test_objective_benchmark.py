import cv2
import numpy as np

from benchmarks import objective
from longpaint.metrics.names import METRICS


def test_degradations_grow_with_their_level_and_stay_in_the_hole():
    truth, other = np.random.default_rng(0).integers(0, 256, (2, objective.FRAME_COUNT, 10, 14, 3), np.uint8)
    truth, other = (np.stack([cv2.resize(frame, objective.SIZE) for frame in each]) for each in (truth, other))
    mask = np.zeros(truth.shape[1:3], bool)
    mask[objective.HOLE] = True
    results = objective.create_results(truth, other, mask)
    errors = {key: np.abs(video - truth.astype(float)).mean((0, 3)) for key, video in results.items()}
    assert not errors["aligned", None, 0].any() and not any(error[~mask].any() for error in errors.values())
    for kind in objective.STRENGTHS:
        weak, medium, strong = (errors["aligned", kind, level].sum() for level in (1, 2, 3))
        assert 0 < weak < medium < strong, kind


def test_the_cheapest_of_the_most_accurate_metrics_is_chosen():
    keys = {key for pairs in objective.list_pairs().values() for pair in pairs for key in pair}
    signs = {"hole_lpips": 1, "hole_ssim": 1, "psnr": -1}  # the others are constant
    scores = {
        key: {name: -signs.get(name, 0) * METRICS[name].direction * key[2] for name in objective.CANDIDATES}
        for key in keys
    }
    report = objective.format_report([scores] * 2, dict.fromkeys(objective.GROUPS, 1) | {"ssim": 5, "lpips": 9})
    assert report.endswith("Objective: hole_ssim\n")
    for name, accuracy in (("hole_lpips", 100), ("fill_score", 50), ("psnr", 0)):
        assert f"| `{name}` |{f' {accuracy} |' * 9}" in report
