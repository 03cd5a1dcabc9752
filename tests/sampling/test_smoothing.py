import numpy as np
import pytest
import torch

from longpaint import Flow, Sampler
from longpaint.sampling.blends import Uniform
from longpaint.sampling.smoothing import IterativeSmoothing
from tests.sampling.support import build_strategy

TARGET = torch.randn(1, 2, 14, 1, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def sample_with_offsets(smoothing, join, disagreement, overlap=2):
    """Each window converges to the target plus an offset that is proportional to its start."""
    flow = Flow(lambda w, x, sigma: (x - TARGET[:, :, w.start : w.stop] - disagreement * w.start) / sigma)
    strategies = {"smoothing": build_strategy("smoothing", smoothing), "join": build_strategy("join", join)}
    return Sampler(3, 5 if overlap else 7, overlap, blend=Uniform(), **strategies).sample(
        flow, torch.zeros_like(TARGET)
    )


@pytest.mark.parametrize("join", ["velocity", "state", "independent"])
def test_smoothing_reduces_seams_only_where_windows_disagree(join):
    torch.testing.assert_close(sample_with_offsets("iterative", join, 0), TARGET)
    plain, smooth = (
        (sample_with_offsets(name, join, 1) - TARGET).diff(dim=2).abs().max() for name in ("none", "iterative")
    )
    assert smooth < 0.75 * plain
    torch.testing.assert_close(
        sample_with_offsets("iterative", join, 1, overlap=0), sample_with_offsets("none", join, 1, overlap=0)
    )


def test_the_iteration_converges_to_the_least_squares_solution():
    difference, excess = np.diff(np.eye(14), axis=0), TARGET[:, :1, 1:]
    expected = np.linalg.solve(np.eye(14) + 4 * difference.T @ difference, -4 * difference.T @ excess.flatten().numpy())
    for iterations, tolerance in ((12, 0.15), (300, 1e-9)):
        actual = IterativeSmoothing(4, iterations).refine(torch.zeros_like(TARGET[:, :1]), excess)
        np.testing.assert_allclose(actual.flatten(), expected, atol=tolerance)
