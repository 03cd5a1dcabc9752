"""The code and hardware that results come from."""

import platform
from functools import cache
from importlib.metadata import version

import cv2
import psutil
import torch

from longpaint.core.hashing import compute_hash

LIBRARIES = ("longpaint", "torch", "diffusers", "transformers", "lightning", "peft", "torchmetrics", "av", "numpy")


@cache
def get_environment() -> dict[str, str]:
    cpu = f"{psutil.cpu_count()} {platform.machine()} CPU cores ({torch.backends.cpu.get_cpu_capability()})"
    return {
        "hardware": f"{torch.cuda.get_device_name()}, {cpu}" if torch.cuda.is_available() else cpu,
        "python": platform.python_version(),
        **{library: version(library) for library in LIBRARIES},
        "opencv": cv2.__version__,
    }


def hash_environment() -> str:
    """Hash the libraries, and the hardware that times are measured on. longpaint's own stages have versions."""
    return compute_hash({name: value for name, value in get_environment().items() if name != "longpaint"})
