"""Open the model that a config names."""

import re
from pathlib import Path

from longpaint.core.dotted_keys import split_choice
from longpaint.core.errors import LongpaintError
from longpaint.core.plugins import build_plugin, get_built_in_classes, is_plugin_name
from longpaint.models.base import VideoModel
from longpaint.models.pretrained.model import DESCRIPTION_FILE, NativeModel
from longpaint.models.settings import ModelConfig
from longpaint.models.wan.model import WanModel


def open_model(config: ModelConfig) -> VideoModel:
    """Read the model's description. Its weights load when first used."""
    name, arguments = split_choice(config.model)
    directory, shipped_names = Path(name), get_built_in_classes(VideoModel)
    # A mistyped path must not be sent to the hub as a name.
    is_hub_id = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not directory.parent.exists()
    is_hub_id = is_hub_id and directory.suffix != ".safetensors"
    model: VideoModel
    if name in shipped_names or (not directory.exists() and is_plugin_name(VideoModel, name)):
        model = build_plugin(VideoModel, "model", config.model)
    elif arguments:
        raise LongpaintError(f"model: {name} takes no arguments; remove model.{next(iter(arguments))}")
    elif (directory / DESCRIPTION_FILE).is_file():
        model = NativeModel(directory)
    elif directory.exists() or is_hub_id:
        model = WanModel(name, config)
    else:
        raise LongpaintError(
            f"model: there is no '{name}'; give {', '.join(shipped_names)}, a model directory or file, a Hugging "
            "Face id or a VideoModel class"
        )
    model.configure(config)
    return model
