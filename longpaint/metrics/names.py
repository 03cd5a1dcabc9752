"""The names and properties of built-in scores. Imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MetricInfo:
    name: str
    label: str
    direction: int
    """1 if higher is better, -1 if lower is, and 0 if neither."""
    group: str
    """The entry of the `metrics` setting that measures it, or 'cost'."""
    decimals: int = 2
    needs_truth: bool = True
    feature_field: str = ""
    """Marks a set-level metric, which is the Fréchet distance between the truths' and the results' features in this
    field of the rows. It has no value for a single clip, so it has no interval and cannot be an objective."""


def _describe_regions(name: str, label: str, direction: int, group: str, decimals: int) -> list[MetricInfo]:
    """Describe the scores of the frame, hole and known region, for both the composited and the raw output."""
    return [
        MetricInfo(
            "_".join([*words, name]),
            f"{' '.join(words).capitalize()} {label}".strip(),
            direction,
            group,
            decimals,
            "known" not in words,
        )
        for words in ([], ["hole"], ["known"], ["raw"], ["raw", "hole"], ["raw", "known"])
    ]


_BUILT_IN_METRICS = [
    MetricInfo("fill_score", "Fill score", 1, "fill"),
    *_describe_regions("psnr", "PSNR", 1, "psnr", 2),
    *_describe_regions("ssim", "SSIM", 1, "ssim", 4),
    MetricInfo("ssim65", "SSIM (65 px)", 1, "ssim65", 4),
    *_describe_regions("lpips", "LPIPS-VGG", -1, "lpips", 4),
    *_describe_regions("lpips_alex", "LPIPS-Alex", -1, "lpips_alex", 4),
    MetricInfo("background_lpips", "Background LPIPS", -1, "background_lpips", 4, needs_truth=False),
    MetricInfo("raw_background_lpips", "Raw background LPIPS", -1, "background_lpips", 4, needs_truth=False),
    MetricInfo("tlpips", "tLPIPS", -1, "tlpips", 4, needs_truth=False),
    MetricInfo("seam", "Seam", -1, "fill", needs_truth=False),
    MetricInfo("sharpness", "Sharpness", 0, "fill"),
    MetricInfo("motion", "Motion", 0, "fill"),
    MetricInfo("flicker", "Flicker", -1, "fill", needs_truth=False),
    MetricInfo("drift", "Colour drift", -1, "fill"),
    MetricInfo("grey_hole_psnr", "Grey fill's hole PSNR", 0, "fill"),
    MetricInfo("warp_error", "Warping error ×1000", -1, "warp", 3, needs_truth=False),
    MetricInfo("clip_score", "CLIP score", 1, "clip", needs_truth=False),
    MetricInfo("box_clip_score", "Box CLIP score", 1, "box_clip", needs_truth=False),
    MetricInfo("dino_consistency", "DINO consistency", 1, "dino", 4, needs_truth=False),
    MetricInfo("dino_coherence", "DINO coherence", 1, "dino", 4, needs_truth=False),
    MetricInfo("vfid", "VFID", -1, "vfid", 3, feature_field="vfid_features"),
    # Only stored runs have this one. Its batch norm used running statistics, so it does not compare with VFID.
    MetricInfo("vfid_v1", "VFID (version 1)", -1, "vfid", 3, feature_field="i3d"),
    MetricInfo("fvd", "FVD", -1, "fvd", 1, feature_field="fvd_features"),
    MetricInfo("prompt_accuracy", "Prompt accuracy", 1, "shapes", 3, needs_truth=False),
    MetricInfo("color_accuracy", "Color accuracy", 1, "shapes", 3, needs_truth=False),
    MetricInfo("shape_accuracy", "Shape accuracy", 1, "shapes", 3, needs_truth=False),
    MetricInfo("identity_switches", "Identity switches", -1, "shapes", needs_truth=False),
    MetricInfo("color_recall", "Color recall", 1, "shapes", 3),
    MetricInfo("trajectory_error", "Trajectory error (px)", -1, "shapes"),
    MetricInfo("solver_error", "Solver error", -1, "solver", 4, needs_truth=False),
    MetricInfo("nfe", "NFE", -1, "cost", 0, needs_truth=False),
    MetricInfo("seconds", "Seconds", -1, "cost", needs_truth=False),
    MetricInfo("tflops", "TFLOPs", -1, "cost", 3, needs_truth=False),
    MetricInfo("parameters", "Parameters", 0, "cost", 0, needs_truth=False),
    MetricInfo("peak_gb", "Peak GB", -1, "cost", needs_truth=False),
]
METRICS = {info.name: info for info in _BUILT_IN_METRICS}
