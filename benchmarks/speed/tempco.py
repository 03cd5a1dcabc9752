"""One forward pass of TempCo-Painter at 220M, on random weights. The baseline has full attention."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.speed.profiling import profile_call
from benchmarks.speed.workload import Measurement
from longpaint import PaintConfig, open_painter
from longpaint.models.pretrained.architectures import ARCHITECTURES
from longpaint.models.pretrained.model import create_untrained_transformer, save_native_model
from longpaint.models.tempco.transformer import INPUT_CHANNELS
from longpaint.models.wavelet.codec import WaveletCodec

STAGES = {"attention": ":compute_attention", "motion": "tempco/motion.py:", "other layers": "tempco/transformer.py:"}


@torch.no_grad()
def measure_forward_pass(workload, without):
    full_architecture = ARCHITECTURES[workload.tempco_architecture]
    architecture = replace(full_architecture, transformer=full_architecture.transformer | {"without": without})
    with TemporaryDirectory() as directory:
        model = Path(directory, "model")
        save_native_model(
            model,
            architecture,
            WaveletCodec(**full_architecture.codec),
            create_untrained_transformer(architecture, 0),
            [],
        )
        with open_painter(PaintConfig().updated({"model": model, "device": workload.device})) as painter:
            geometry, device = painter.model.geometry, painter.model.device
            width, height = (side // geometry.space_stride for side in workload.tempco.size)
            latent_count = 1 + (workload.tempco.frame_count - 1) // geometry.time_stride
            inputs = torch.rand(1, sum(INPUT_CHANNELS), latent_count, height, width, device=device)

            def run_transformer(inputs):
                return painter.model.backbone.run_transformer({"hidden_states": inputs}, torch.ones(1).to(device), [""])

            run_transformer(inputs if inputs.is_cuda else inputs[:, :, :1, :4, :4])  # a GPU prepares kernels by shape
            return profile_call(lambda: run_transformer(inputs), STAGES)


def measure_row(workload):
    seconds, _, profile = measure_forward_pass(workload, [])
    baseline_seconds = measure_forward_pass(workload, ["hierarchy"])[0]
    return Measurement(seconds, baseline_seconds, profile, {"job": f"one forward pass for {workload.tempco}"})
