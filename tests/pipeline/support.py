import numpy as np

from longpaint import Footage, PaintConfig, open_painter


def paint_and_count(frames, masks, settings):
    """Return the painted frames, the forward pass count and the FLOP count."""
    with open_painter(PaintConfig(prefill="none").updated(settings)) as painter:
        analysis = painter.analyze_footage(Footage.from_arrays(frames, masks))
        shots = list(painter.sample_shots(analysis))
        painted = list(painter.render_frames(analysis, shots))
    denoised = list(filter(None, shots))
    return painted, sum(shot.forward_pass_count for shot in denoised), sum(shot.flops for shot in denoised)


def stack_attribute(painted, name):
    return np.stack([getattr(frame, name) for frame in painted])
