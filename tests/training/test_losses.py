from pathlib import Path

import numpy as np
import pytest
import torch

from longpaint import LongpaintError, train
from longpaint.models.lora.adapter import Adapter
from longpaint.training.loss_tiles import LossTile
from longpaint.training.losses import InpaintingLoss
from longpaint.training.settings import LossSettings
from tests.training.support import create_config, load_weights

PLUGIN_SOURCE = """\
import longpaint
class Squared(longpaint.LossTerm):
    def __init__(self, scale=1.0):
        self.scale = scale
    def compute_loss(self, prediction, target, mask, sigma):
        return self.scale * (prediction - target).square().mean()
class Vector(longpaint.LossTerm):
    def compute_loss(self, prediction, target, mask, sigma):
        return prediction - target
class Detached(longpaint.LossTerm):
    def compute_loss(self, prediction, target, mask, sigma):
        return prediction.detach().mean()
class Raising(longpaint.LossTerm):
    def compute_loss(self, prediction, target, mask, sigma):
        return 1 / 0
"""


@pytest.fixture(autouse=True)
def _write_plugin(_use_temp_working_directory):
    Path("terms.py").write_text(PLUGIN_SOURCE)


def compute_losses(error, mask, sigma=None, tile_weight=1, **settings):
    sigma = torch.ones(len(error), 1, 1, 1, 1) if sigma is None else sigma
    losses = InpaintingLoss(LossSettings(**settings))(error, torch.zeros_like(error), mask, sigma, tile_weight)
    return {name: float(value) for name, value in losses.items()}


def test_dual_region_loss_matches_its_closed_form():
    mask = (torch.arange(8) < 2).view(1, 1, 1, 1, 8)
    error = torch.where(mask, 2.0, 1.0).expand(1, 3, 1, 1, 8)
    assert compute_losses(error, mask, lambda_=0.9)["loss"] == pytest.approx((0.9 * 2 * 4 + 0.1 * 6) / 8)
    assert compute_losses(error, mask, lambda_=0.5)["loss"] == pytest.approx(float(error.square().mean()) / 2)
    assert compute_losses(error, mask, lambda_=0.9, normalise="region")["loss"] == pytest.approx(0.9 * 4 + 0.1)


@pytest.mark.parametrize(("time_weight", "mean_weight"), [(1, 1), (5, (1 + 4 + 5) / 3)])
def test_time_and_tile_weights_apply_to_every_term(time_weight, mean_weight):
    error, sigma = torch.ones(3, 1, 1, 1, 1), torch.tensor([1, 0.5, 0.1]).view(3, 1, 1, 1, 1)
    terms = {"extra": {"name": "terms.Squared", "weight": 0.5, "scale": 3}}
    losses = compute_losses(error, error > 0, sigma, 2, lambda_=1, time_weight=time_weight, terms=terms)
    assert losses["dual_region_loss"] == pytest.approx(2 * mean_weight)
    assert losses["extra_loss"] == pytest.approx(2 * 3 * mean_weight)
    assert losses["loss"] == pytest.approx(2 * (1 + 0.5 * 3) * mean_weight)


@pytest.mark.parametrize(("shape", "tiles"), [((4, 6), 1), ((16, 26), 2), ((2, 14), 3)])
def test_tile_loss_is_an_unbiased_estimate(shape, tiles):
    class UpsamplingCodec:
        def decode(self, latents, state):
            return latents.repeat_interleave(8, 3).repeat_interleave(8, 4), None

    rng, settings, latents = np.random.default_rng(0), LossSettings(tiles=tiles), torch.rand(1, 1, 1, *shape) + 1
    frame, losses = UpsamplingCodec().decode(latents, None)[0], []
    mask = torch.zeros_like(frame, dtype=bool)
    mask[..., :11, :20] = True
    for tile in (LossTile.sample_tile(mask, settings, rng, 8) for _ in range(600)):
        decoded = tile.decode_latents(UpsamplingCodec(), latents, None, 8)
        assert torch.equal(decoded, tile.scored.crop_tensor(frame, 8))
        losses.append(compute_losses(decoded, tile.scored.crop_tensor(mask, 8), tile_weight=tile.weight)["loss"])
    assert abs(np.mean(losses) / compute_losses(frame, mask)["loss"] - 1) < 0.03


@pytest.mark.parametrize("loss", [{"space": "latent"}, {"tiles": 2, "time_weight": 4}])
def test_plugin_term_trains_like_the_equivalent_dual_region_term(loss):
    config = create_config(loss=loss | {"lambda": 0.5})
    terms = {"dual_region": {"weight": 0}, "squared": {"name": f"{Path.cwd()}/terms.py:Squared", "weight": 0.5}}
    run_directory = train(config.updated({"loss.terms": terms}), "plugin")
    torch.testing.assert_close(load_weights(run_directory), load_weights(train(config, "built-in")), atol=1e-4, rtol=0)
    assert Adapter.load(run_directory).record.settings["loss.terms"]["squared"]["name"] == "terms.py:Squared"


def test_term_settings_are_normalized_and_zero_weights_are_skipped():
    config = create_config(loss={"terms": {"a": "terms.Raising", "b": "terms.Squared"}})
    config = config.updated({"loss.terms.a.weight": 0})
    assert repr(config.get_value("loss.terms.b.weight")) == "1.0"
    assert list(InpaintingLoss(config.loss).terms) == ["dual_region", "b"]
    assert {"name": "terms.Squared"} in config.list_plugins()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"a": "terms.Vector"}, r"loss\.terms\.a: .*terms\.py:8.*scalar"),
        ({"a": "terms.Detached"}, r"terms\.py:11.*without a gradient"),
        ({"a": "terms.Raising"}, r"terms\.py:15: ZeroDivisionError"),
        ({"dual_regoin": {"weight": 0}}, "did you mean 'dual_region'"),
        ({"dual_region": {"weight": 0}}, "every term has weight 0"),
        ({"a": {"name": "terms.Squared", "weight": -1}}, r"a\.weight must be a number"),
    ],
)
def test_faulty_term_is_refused_before_any_work(terms, message):
    with pytest.raises(LongpaintError, match=message):
        train(create_config(loss={"terms": terms}), "run")
    assert not Path("run").exists()
