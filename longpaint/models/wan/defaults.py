"""The settings that Wan's own pipelines use by default."""

NEGATIVE_PROMPT = (
    "色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，"
    "低质量，JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，"
    "毁容的，形态畸形的肢体，手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走"
)
"""Wan's `sample_neg_prompt`: a list of defects, such as overexposure, blur and extra fingers."""
DEFAULTS = {
    "negative_prompt": NEGATIVE_PROMPT,
    "size": "832x480",
    "tile": "1600x800",
    "sampler.solver": "unipc",
    "sampler.steps": 50,
    "sampler.shift": 5.0,
    "sampler.guidance": 5.0,
    "sampler.window": 81,
    "sampler.windows": "fixed",
    "sampler.smoothing": "none",
    "train.steps": 2000,
    "train.lr": 1e-4,
    "train.batch": 1,
    "train.frames": [81],
    "train.size": "416x240",
    "train.checkpointing": True,
}
A14B_DEFAULTS = {"sampler.steps": 40, "sampler.shift": 12.0, "sampler.guidance": 4.0, "sampler.low_noise_guidance": 3.0}
TI2V_DEFAULTS = {"size": "1280x704", "sampler.window": 121, "train.size": "448x256"}
