"""Settings for painting."""

from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeInt, model_validator

from longpaint.core.ranges import Range
from longpaint.core.settings import CommaSeparated, OneOrMore, OptionalPlugin, Settings, Size, Tag
from longpaint.models.settings import ModelConfig
from longpaint.sampling.settings import SamplerSettings


class Region(Settings):
    """What to paint. The result is the union of all parts."""

    mask: str | None = None
    """An image, a directory of images or a video. White is painted."""
    ids: Annotated[list[int], CommaSeparated, OneOrMore, Range(0, 2**31)] = []
    """Paint only these objects of a palette or label mask, as 1,3."""
    box: Annotated[Annotated[tuple[int, int, int, int], CommaSeparated] | None, Range(0, 8192)] = None
    """A rectangle to paint, as X,Y,WIDTH,HEIGHT."""
    invert: bool = False
    """Paint the complement of the mask and box."""
    grow: Annotated[int, Range(0, 8192)] = 0
    """Widen the region by this many pixels."""
    feather: Annotated[int, Range(0, 8192)] = 0
    """Fade the fill into the original over this many further pixels."""
    pad: Annotated[tuple[int, int, int, int], CommaSeparated, Range(0, 8192)] = (0, 0, 0, 0)
    """Outpaint a border, as LEFT,TOP,RIGHT,BOTTOM."""
    aspect: str | None = None
    """Outpaint to this shape, such as 16:9."""
    extend: Annotated[tuple[int, int], CommaSeparated, Range(0, 200_000)] = (0, 0)
    """Add frames in time, as BEFORE,AFTER."""
    zoom: Annotated[int | None, Range(0, 8192)] = None
    """With a prompt: paint a crop around the hole, scaled so that the hole is at least this many working pixels
    thick. 0 is off, which is the default for all models but wan-shapes."""

    def get_aspect_ratio(self) -> float:
        width, _, height = (self.aspect or "").partition(":")
        try:
            ratio = float(Fraction(width) / Fraction(height or 1))
        except (ValueError, ZeroDivisionError):
            ratio = 0
        if ratio <= 0:
            raise ValueError(f"aspect must be WIDTH:HEIGHT, such as 16:9, not '{self.aspect}'")
        return ratio

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.aspect and self.get_aspect_ratio() and any(self.pad):
            raise ValueError("give pad or aspect, not both")
        if self.ids and not self.mask:
            raise ValueError("ids chooses objects of a mask; give a mask too")
        return self


class PromptSettings(Settings):
    prompt: str = ""
    """What the result shows. In training and studies, it replaces missing captions."""
    prompts: dict[NonNegativeInt, str] = {}
    """Prompts for later parts of the video, as {first frame: text}."""
    negative_prompt: str | None = None
    """What guidance steers away from. The default is the model's own; '' is an empty prompt."""

    def get_prompt(self, frame_index: int) -> str:
        starts = [start for start in self.prompts if start <= frame_index]
        return self.prompts[max(starts)] if starts else self.prompt

    def list_prompts(self) -> list[str]:
        return [self.prompt, self.negative_prompt or "", *self.prompts.values()]

    def to_hashed_dict(self) -> dict[str, Any]:
        """An unset negative prompt hashes as the empty one, so that stored runs keep their directory names."""
        return super().to_hashed_dict() | {"negative_prompt": self.negative_prompt or ""}


class PaintConfig(Settings):
    """All settings of `paint`. `longpaint paint --help` lists the keys."""

    base_model: Annotated[ModelConfig, Tag.INLINE] = ModelConfig()
    adapter: str = "default"
    """An adapter file or training run directory; 'default' (the model's own, if it has one) or 'none'.
    In a study, 'train' trains one."""
    adapter_scale: Annotated[float, Range(0, 100), Tag.UNHASHED_DEFAULT] = 1.0
    """Multiplies the adapter's LoRA update when painting. Its extra input channels are not scaled."""
    loras: Annotated[dict[str, float], Range(-100, 100)] = {}
    """Other LoRAs to apply, as {file: strength}."""
    text: Annotated[PromptSettings, Tag.INLINE] = PromptSettings()
    seed: Annotated[int, Range(0, 2**64)] = 0
    """The noise seed."""
    size: Annotated[Size | None, Range(1, 8192)] = None
    """The model's working size, as an area. Larger footage is painted at this size and scaled back."""
    tile: Annotated[Size | None, Range(1, 8192)] = None
    """The largest area for one forward pass. A larger working size is painted in overlapping tiles."""
    cuts: bool = True
    """Detect scene cuts and paint each shot separately."""
    prefill: OptionalPlugin = None
    """What fills the hole before the model does: flow, none or your own class. The default is flow for 'paint'
    without a prompt, and otherwise none."""
    static_camera: Annotated[Literal["none", "prefill", "background"] | None, Tag.UNHASHED_DEFAULT] = None
    """How a prefill treats shots from a static camera. 'prefill' copies only whole objects into pixels that no frame
    shows. 'background' also guides the model's fill by the shot's background, and is the default for wan-nano and
    tempco-nano with their own weights. For other models it is 'prefill'. 'none' treats all shots alike."""
    padding: Literal["grey", "zero-latents"] = "grey"
    """What the model sees in an added border: encoded gray, as in training, or the paper's zero latents."""
    edges: Literal["match", "paste"] = "match"
    """'match' shifts the fill's colors to meet the known pixels around it; 'paste' leaves them."""
    fast: bool = False
    """Turn on the approximate speed-ups: a focus near the holes, and a sparse flow prefill."""
    sampler: SamplerSettings = SamplerSettings()
