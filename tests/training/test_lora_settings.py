import copy

import numpy as np
import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from safetensors.torch import load_file

from longpaint import ClipDataModule, InpaintingModule, LongpaintError, export_adapter, train
from longpaint.models.loading import open_model
from longpaint.models.lora.attachment import attach_for_painting
from tests.helpers import create_box_masks, paint_arrays, render_scene
from tests.training.support import create_config, fit_with_trainer, load_weights

LAYER = "blocks.0.attn1.to_q"


def test_alpha_matches_peft_through_saving_painting_init_and_export(tiny_wan):
    settings = {"rank": 2, "alpha": 6, "target_modules": "attn1.to_q", "conditioning": "masked-latent", "lr": 0.05}
    config = create_config(model=tiny_wan, train=settings)
    module = fit_with_trainer(config).lightning_module
    path, model = module.save_adapter("a.safetensors"), open_model(config.paint.base_model)
    transformer = model.backbone.transformer
    base_layer = torch.nn.Linear(*transformer.get_submodule(LAYER).weight.shape[::-1])
    base_layer.load_state_dict(transformer.get_submodule(LAYER).state_dict())
    lora_config = LoraConfig(r=2, lora_alpha=6, target_modules=["0"])
    reference = inject_adapter_in_model(lora_config, torch.nn.Sequential(copy.deepcopy(base_layer)))[0]
    for factor in ("lora_A", "lora_B"):
        getattr(reference, factor)["default"].weight = module.trained_parameters[f"{LAYER}.{factor}.weight"]
    x = torch.randn(3, base_layer.in_features)
    expected = reference(x)
    assert (expected - base_layer(x)).abs().max() > 0.01

    torch.testing.assert_close(module.network.get_submodule(LAYER)(x), expected)
    with attach_for_painting(transformer, module.get_adapter(), {}):
        torch.testing.assert_close(transformer.get_submodule(LAYER)(x), expected)
    continued = InpaintingModule(config.updated({"train": {"init": str(path), "alpha": 1}}))
    torch.testing.assert_close(continued.network.get_submodule(LAYER)(x), expected)
    exported = load_file(export_adapter(path, "exported.safetensors"))
    down, up = (exported[f"diffusion_model.blocks.0.self_attn.q.lora_{name}.weight"] for name in "AB")
    torch.testing.assert_close(base_layer(x) + x @ down.T @ up.T, expected)

    assert all(".self_attn.q." in name for name in exported)
    frames = render_scene(5, (32, 32))
    painted = [
        paint_arrays(frames, create_box_masks(frames), {"model": tiny_wan, "sampler.steps": 1, "adapter": adapter})
        for adapter in (path, InpaintingModule(config).save_adapter("untrained.safetensors"))
    ]
    assert not np.array_equal(*painted)


def test_dropout_changes_training_and_repeats_under_activation_checkpointing():
    without, default, checkpointed = (
        load_weights(train(create_config(train={"dropout": dropout, "checkpointing": recompute}), f"run-{index}"))
        for index, (dropout, recompute) in enumerate([(0, False), (0.5, False), (0.5, True)])
    )
    torch.testing.assert_close(default, checkpointed)
    assert not torch.allclose(without[f"{LAYER}.lora_B.weight"], default[f"{LAYER}.lora_B.weight"])


def test_dropout_is_inactive_outside_training_steps():
    config = create_config(train={"dropout": 0.5, "lr": 0.05})
    module, batch = fit_with_trainer(config).lightning_module, next(iter(ClipDataModule(config).val_dataloader()))
    assert module.compute_losses(batch)["loss"] == module.compute_losses(batch)["loss"]


def test_unknown_target_module_is_refused():
    with pytest.raises(LongpaintError, match=r"train\.target_modules.*'query'"):
        InpaintingModule(create_config(train={"target_modules": "query"}))
