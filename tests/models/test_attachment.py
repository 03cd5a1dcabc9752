"""Attaching several LoRAs equals diffusers, and detaching restores the transformer exactly."""

import warnings
from contextlib import suppress
from dataclasses import replace

import diffusers
import pytest
import torch
from peft import LoraConfig, set_peft_model_state_dict
from safetensors.torch import save_file

from longpaint import LongpaintError, PaintConfig, open_painter
from longpaint.models.loading import open_model
from longpaint.models.lora import attachment
from longpaint.models.lora.adapter import Adapter, AdapterRecord
from longpaint.models.settings import ModelConfig

LORA_RANKS = {
    "first": {"blocks.0.attn1.to_q": 2, "blocks.1.attn1.to_q": 2, "blocks.0.ffn.net.2": 5, "proj_out": 3},
    "second": {"blocks.0.attn1.to_q": 6, "blocks.1.attn2.to_v": 1, "blocks.1.ffn.net.0.proj": 1},
}
STRENGTHS = {"first": 0.7, "second": -0.4, "adapter": 1.0}
CASES = {
    # dtype, MAX_MERGED_WEIGHTS and the number of layers that peft wraps. Attention matrices have 576 weights.
    "merged": ("float32", 10**6, 0),
    "partly merged": ("float32", 576, 5),
    "large": ("float32", 0, 21),
    "bfloat16": ("bfloat16", 10**6, 21),
}


def run_transformer(transformer):
    generator, dtype = torch.Generator().manual_seed(0), transformer.patch_embedding.weight.dtype
    latents, text = (torch.randn(shape, generator=generator).to(dtype) for shape in ((1, 16, 2, 4, 4), (1, 8, 16)))
    return transformer(latents, torch.tensor([500.0]), text).sample.float()


def create_adapter(model, conditioning="masked-latent"):
    adapter = Adapter.create_untrained(model, AdapterRecord(conditioning, 4, model.identity), 0)
    return replace(adapter, weights={name: torch.randn(value.shape) / 5 for name, value in adapter.weights.items()})


def save_loras(model, directory):
    """Return the `loras` setting, and each file's weights by name."""
    weights = {name: {} for name in LORA_RANKS}
    for name, ranks in LORA_RANKS.items():
        for layer, rank in ranks.items():
            output_width, input_width = model.backbone.transformer.get_submodule(layer).weight.shape
            weights[name][f"{layer}.lora_A.weight"] = torch.randn(rank, input_width) / 3
            weights[name][f"{layer}.lora_B.weight"] = torch.randn(output_width, rank) / 3
        save_file({f"transformer.{key}": value for key, value in weights[name].items()}, directory / name)
    return {str(directory / name): STRENGTHS[name] for name in weights}, weights


@pytest.fixture(autouse=True)
def seed_weights():
    torch.manual_seed(0)


@pytest.fixture(params=CASES)
def case(request, monkeypatch):
    dtype, max_merged_weights, wrapped_count = CASES[request.param]
    monkeypatch.setattr(attachment, "MAX_MERGED_WEIGHTS", max_merged_weights)
    return dtype, wrapped_count


@pytest.mark.parametrize("offload", [False, True])
def test_loras_of_mixed_ranks_and_an_adapter_match_diffusers(tiny_wan, tmp_path, case, offload):
    dtype, wrapped_count = case
    model = open_model(ModelConfig(model=tiny_wan, dtype=dtype, offload=offload))
    (adapter := create_adapter(model)).save(tmp_path / "adapter")
    loras, weights = save_loras(model, tmp_path)
    reference = diffusers.WanTransformer3DModel.from_pretrained(tiny_wan, subfolder="transformer")
    all_ranks = LORA_RANKS | {"adapter": dict.fromkeys(adapter.get_factors(), 4)}
    for name, state in (weights | {"adapter": adapter.weights}).items():
        ranks = all_ranks[name]
        with warnings.catch_warnings(action="ignore"):  # peft warns about each additional adapter
            reference.add_adapter(LoraConfig(target_modules=list(ranks), rank_pattern=ranks, alpha_pattern=ranks), name)
        assert not set_peft_model_state_dict(reference, state, name).unexpected_keys
    reference.set_adapters(list(STRENGTHS), list(STRENGTHS.values()))
    expected, transformer = run_transformer(reference), model.backbone.transformer
    tolerance = 1e-5 if dtype == "float32" else 0.05
    assert (run_transformer(transformer) - expected).abs().max() > 0.5
    with open_painter(PaintConfig(adapter=str(tmp_path / "adapter"), loras=loras), model):
        assert sum(hasattr(module, "base_layer") for module in transformer.modules()) == wrapped_count
        for grad_enabled in (False, True):
            with torch.set_grad_enabled(grad_enabled):
                torch.testing.assert_close(run_transformer(transformer), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("attach", [attachment.attach_for_painting, attachment.attach_for_training])
@pytest.mark.parametrize("raises", [False, True])
def test_detaching_restores_the_transformer_without_warnings(tiny_wan, tmp_path, case, attach, raises, capfd):
    model = open_model(ModelConfig(model=tiny_wan, dtype=case[0]))
    transformer, adapter = model.backbone.transformer, create_adapter(model, "concat")
    loras, _ = save_loras(model, tmp_path)
    expected_state = {name: value.clone() for name, value in transformer.state_dict().items()}
    expected_modules, expected_output = dict(transformer.named_modules()), run_transformer(transformer)
    rng_state = torch.get_rng_state()
    capfd.readouterr()
    with warnings.catch_warnings(action="error"):
        for _ in range(2):  # peft warns if an earlier attachment left its config behind
            with suppress(KeyboardInterrupt), attach(transformer, adapter, loras):
                if raises:
                    raise KeyboardInterrupt
    assert capfd.readouterr() == ("", "")
    assert dict(transformer.named_modules()) == expected_modules
    torch.testing.assert_close(dict(transformer.state_dict()), expected_state, atol=0, rtol=0)
    assert torch.equal(run_transformer(transformer), expected_output)
    assert not any(weight.requires_grad for weight in transformer.parameters())
    assert torch.equal(torch.get_rng_state(), rng_state)


def test_an_unreadable_lora_reverts_the_earlier_ones(tiny_wan, tmp_path):
    model = open_model(ModelConfig(model=tiny_wan))
    bias = model.backbone.transformer.proj_out.bias
    expected = bias.clone()
    save_file({"proj_out.diff_b": torch.ones_like(bias)}, tmp_path / "bias")
    config = PaintConfig(loras={str(tmp_path / "bias"): 1, str(tmp_path / "missing"): 1})
    with pytest.raises(LongpaintError, match="missing"), open_painter(config, model):
        pass
    assert torch.equal(bias, expected)


def test_training_with_a_lora_scale_preserves_the_adapter(tiny_wan):
    model = open_model(ModelConfig(model=tiny_wan))
    transformer, adapter = model.backbone.transformer, create_adapter(model)
    with attachment.attach_for_painting(transformer, adapter, {}):
        expected = run_transformer(transformer)
    with attachment.attach_for_training(transformer, adapter, {}, scale=4) as trainable:
        torch.testing.assert_close(run_transformer(transformer), expected, atol=1e-5, rtol=0)
        torch.testing.assert_close(trainable.to_adapter().weights, adapter.weights, atol=0, rtol=0)
