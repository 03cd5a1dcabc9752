"""The architectures that longpaint trains from scratch, and their default settings."""

from dataclasses import dataclass
from typing import Any

WAN_NANO_DEFAULTS = {
    "size": "432x240",
    "tile": "432x240",
    "sampler.solver": "euler",
    "sampler.steps": 2,
    "sampler.shift": 0.4,
    "sampler.guidance": 1.0,
    "sampler.window": 25,
    "sampler.windows": "fixed",
    "sampler.smoothing": "none",
    "train.steps": 200,
    "train.lr": 3e-3,
    "train.batch": 2,
    "train.frames": [13],
    "train.size": "224x128",
    "train.checkpointing": False,
}
TEMPCO_NANO_DEFAULTS = WAN_NANO_DEFAULTS | {
    "sampler.steps": 4,
    "sampler.shift": 0.5,
    "sampler.windows": "adaptive",
    "sampler.smoothing": "iterative",
    "train.lr": 1e-3,
}
TEMPCO_DEFAULTS = TEMPCO_NANO_DEFAULTS | {
    "sampler.shift": 1.0,
    "size": "1280x720",
    "tile": "1280x720",
    "sampler.window": 65,
    "train.steps": 2000,
    "train.lr": 1e-5,
    "train.batch": 1,
    "train.frames": [65],
    "train.size": "432x240",
    "train.checkpointing": True,
}
WAN_SHAPES_DEFAULTS = WAN_NANO_DEFAULTS | {
    "size": "96x64",
    "tile": "128x96",
    "sampler.steps": 12,
    "sampler.shift": 3.0,
    "sampler.guidance": 2.0,
    "train.batch": 4,
    "train.frames": [17],
    "train.size": "96x64",
    "train.world.name": "shapes",
    "eval.world.name": "shapes",
    "zoom": 34,
}


@dataclass(frozen=True)
class Architecture:
    """The `architecture` entry of a model directory's longpaint.json."""

    name: str
    transformer: dict[str, Any]
    codec: dict[str, Any]

    @property
    def is_wan(self) -> bool:
        return self.name.startswith("wan")

    @property
    def is_small(self) -> bool:
        return self.name.endswith("nano") or self.reads_text

    @property
    def reads_text(self) -> bool:
        return self.name == "wan-shapes"

    @property
    def defaults(self) -> dict[str, Any]:
        small = {"wan-nano": WAN_NANO_DEFAULTS, "wan-shapes": WAN_SHAPES_DEFAULTS, "tempco-nano": TEMPCO_NANO_DEFAULTS}
        return small.get(self.name, TEMPCO_DEFAULTS)


ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(
            "wan-nano",
            {
                "num_layers": 4,
                "num_attention_heads": 4,
                "attention_head_dim": 48,
                "ffn_dim": 768,
                "text_dim": 16,
                "freq_dim": 64,
                "cross_attn_norm": False,
            },
            {"widths": [96], "grain": 0.085},
        ),
        Architecture(
            "wan-shapes",
            {
                "num_layers": 5,
                "num_attention_heads": 3,
                "attention_head_dim": 48,
                "ffn_dim": 576,
                "text_dim": 16,
                "freq_dim": 64,
                "cross_attn_norm": True,
            },
            {"widths": [96], "matte": True},
        ),
        Architecture(
            "tempco-nano",
            {"depth": 6, "width": 192, "heads": 4, "hidden": 512},
            {"widths": [16, 32, 64], "encoder": [0, 0, 1], "decoder": [0, 1, 1]},
        ),
        Architecture(
            "tempco-220m",
            {"depth": 16, "width": 1024, "heads": 16, "hidden": 4352},
            {"widths": [128, 256, 512], "encoder": [2, 2, 2], "decoder": [2, 2, 3]},
        ),
    )
}
