import json
from dataclasses import replace

import diffusers
import pytest
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
from safetensors.torch import load_file, save_file

from longpaint import LongpaintError, PaintConfig, export_adapter, open_painter
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter, AdapterRecord, find_adapter
from longpaint.models.lora.attachment import attach_for_training
from longpaint.models.settings import ModelConfig
from longpaint.pipeline.resolution import hash_weights

INPUTS = (torch.randn(1, 16, 2, 4, 4), torch.tensor([500.0]), torch.randn(1, 8, 16))


def save_random_adapter(model, path, conditioning="masked-latent", seed=0):
    adapter = Adapter.create_untrained(model, AdapterRecord(conditioning, 4, model.identity), seed)
    generator = torch.Generator().manual_seed(seed)
    weights = {name: torch.randn(value.shape, generator=generator) / 5 for name, value in adapter.weights.items()}
    replace(adapter, weights=weights).save(path)
    return str(path)


def compute_output(**settings):
    with open_painter(PaintConfig().updated(settings)) as painter:
        return painter.model.backbone.transformer(*INPUTS).sample


def load_pipeline(directory):
    transformer = diffusers.WanTransformer3DModel.from_pretrained(directory, subfolder="transformer")
    return diffusers.WanPipeline(tokenizer=None, text_encoder=None, vae=None, scheduler=None, transformer=transformer)


@pytest.fixture
def model(tiny_wan):
    return open_model(ModelConfig(model=tiny_wan))


def test_an_initial_adapter_targets_attention_and_feed_forward_and_preserves_the_output(model):
    transformer = model.backbone.transformer
    base_output = transformer(*INPUTS).sample
    adapter = Adapter.create_untrained(model, AdapterRecord("concat", 4, model.identity), 0)
    assert len(adapter.weights) == 2 * (8 + 2) * 2 + 1
    with attach_for_training(transformer, adapter, {}):
        widened = torch.cat([INPUTS[0], torch.randn(1, 20, 2, 4, 4)], dim=1)
        assert torch.equal(transformer(widened, *INPUTS[1:]).sample, base_output)


def test_detaching_restores_the_base(model, tmp_path):
    transformer = model.backbone.transformer
    base_output, names = transformer(*INPUTS).sample, list(transformer.state_dict())
    for conditioning in ("concat", "in-place"):
        with attach_for_training(
            transformer, find_adapter(model, save_random_adapter(model, tmp_path / "a", conditioning)), {}
        ):
            assert not torch.allclose(transformer(*INPUTS).sample, base_output)
    assert torch.equal(transformer(*INPUTS).sample, base_output)
    assert list(transformer.state_dict()) == names


def test_an_export_gives_the_same_output_in_diffusers(model, tiny_wan, tmp_path, run_cli):
    adapter = save_random_adapter(model, tmp_path / "adapter.safetensors")
    run_cli("export", adapter, "-o", tmp_path / "lora.safetensors")
    names = set(load_file(tmp_path / "lora.safetensors"))
    assert {
        f"diffusion_model.blocks.1.{layer}.lora_A.weight" for layer in ("self_attn.q", "cross_attn.o", "ffn.0")
    } < names
    reference = load_pipeline(tiny_wan)
    reference.load_lora_weights(str(tmp_path / "lora.safetensors"))
    torch.testing.assert_close(reference.transformer(*INPUTS).sample, compute_output(model=tiny_wan, adapter=adapter))


@pytest.mark.parametrize(("conditioning", "reason"), [("concat", "extra input channels"), ("in-place", "kept clean")])
def test_export_rejects_a_conditioning_that_other_tools_lack(model, tmp_path, run_refused, conditioning, reason):
    assert reason in run_refused(
        "export", save_random_adapter(model, tmp_path / "a", conditioning), "-o", tmp_path / "b"
    )
    assert not (tmp_path / "b").exists()


@pytest.mark.filterwarnings("ignore:Already found a `peft_config`")  # from the second LoRA of the reference
@pytest.mark.parametrize("style", ["portable", "diffsynth", "kohya", "fun"])
def test_an_external_lora_adds_to_the_adapter(model, tiny_wan, tmp_path, style):
    adapter_path = save_random_adapter(model, tmp_path / "adapter")
    other = export_adapter(save_random_adapter(model, tmp_path / "other", seed=1), tmp_path / "other.safetensors")
    reference = load_pipeline(tiny_wan)
    reference.load_lora_weights(str(export_adapter(adapter_path, tmp_path / "adapter.safetensors")), "adapter")
    reference.load_lora_weights(str(other), "other")
    reference.set_adapters(["adapter", "other"], [1.0, 0.5])
    weights = {}
    for name, value in load_file(other).items():
        layer, _, part = name.removeprefix("diffusion_model.").partition(".lora_")
        if style in ("kohya", "fun"):
            layer = ("lora_unet_" if style == "kohya" else "lora_unet__") + layer.replace(".", "_")
            weights[f"{layer}.lora_{'down' if part[0] == 'A' else 'up'}.weight"] = value * 2
            weights[f"{layer}.alpha"] = torch.tensor(1.0)
        else:
            weights[f"{layer}.lora_{part[0]}.default.weight" if style == "diffsynth" else name] = value
    save_file(weights, tmp_path / "styled.safetensors")
    result = compute_output(model=tiny_wan, adapter=adapter_path, loras={str(tmp_path / "styled.safetensors"): 0.5})
    torch.testing.assert_close(result, reference.transformer(*INPUTS).sample)


def test_a_diffusers_lora_keeps_its_alpha(tiny_wan, tmp_path):
    reference, config = (
        load_pipeline(tiny_wan),
        LoraConfig(r=2, lora_alpha=8, target_modules=["to_v"], init_lora_weights=False),
    )
    reference.transformer.add_adapter(config)
    reference.save_lora_weights(
        tmp_path, get_peft_model_state_dict(reference.transformer), transformer_lora_adapter_metadata=config.to_dict()
    )
    result = compute_output(model=tiny_wan, loras={str(tmp_path / "pytorch_lora_weights.safetensors"): 1})
    torch.testing.assert_close(result, reference.transformer(*INPUTS).sample)


@pytest.mark.parametrize("use_rslora", [False, True])
def test_a_peft_directory_keeps_the_alpha_in_its_config(model, tiny_wan, tmp_path, use_rslora):
    config = LoraConfig(r=4, lora_alpha=12, use_rslora=use_rslora, target_modules=["to_v"], init_lora_weights=False)
    reference = get_peft_model(load_pipeline(tiny_wan).transformer, config)
    reference.save_pretrained(tmp_path, save_embedding_layers=False)
    for path in (tmp_path, tmp_path / "adapter_model.safetensors"):
        settings = PaintConfig(loras={str(path): 1})
        with open_painter(settings, model) as painter:
            torch.testing.assert_close(model.backbone.transformer(*INPUTS).sample, reference(*INPUTS).sample)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 4, "lora_alpha": 4}))
    assert hash_weights(settings, model, None) != painter.weights_hash


def test_the_authors_ckpt_loads_as_a_zeroed_latent_adapter(model, tiny_wan, tmp_path):
    exported = export_adapter(save_random_adapter(model, tmp_path / "a"), tmp_path / "lora.safetensors")
    weights = {
        name.removeprefix("diffusion_model.").replace(".weight", ".default.weight"): value
        for name, value in load_file(exported).items()
    }
    torch.save(weights, path := tmp_path / "epoch=3-step=2000.ckpt")
    reference = load_pipeline(tiny_wan)
    reference.load_lora_weights(str(exported))
    torch.testing.assert_close(compute_output(model=tiny_wan, adapter=str(path)), reference.transformer(*INPUTS).sample)
    assert find_adapter(model, str(path)).record == AdapterRecord("zeroed-latent", 4, model.identity)
    for content, message in [
        ({name: value for name, value in weights.items() if "blocks.0" in name}, "trained for Wan 2.1 with 1 layers"),
        (weights | {"head.modulation": torch.ones(1)}, "it has head.modulation"),
        ({"state_dict": weights}, "training checkpoint"),
    ]:
        torch.save(content, tmp_path / "other.ckpt")
        with pytest.raises(LongpaintError, match=message):
            find_adapter(model, str(tmp_path / "other.ckpt"))


@pytest.mark.parametrize(("start_sigma", "strengths"), [(None, ("0.70", "0.59")), (0.7, ("0.32", "0.23"))])
def test_export_states_each_tools_strength(model, tmp_path, caplog, start_sigma, strengths):
    adapter = Adapter.create_untrained(
        model, AdapterRecord("masked-latent", 1, model.identity, start_sigma=start_sigma), 0
    )
    adapter.save(tmp_path / "adapter")
    export_adapter(tmp_path / "adapter", tmp_path / "lora.safetensors")
    assert "{} in DiffSynth (shift 5) or {} in ComfyUI (shift 8)".format(*strengths) in caplog.text


def test_a_distillation_lora_applies_its_bias_and_norm_changes(model, tiny_wan, tmp_path):
    """Few-step LoRAs are extracted from a fine-tuned model, and hold full-rank differences in addition to A and B."""
    weights = load_file(export_adapter(save_random_adapter(model, tmp_path / "a"), tmp_path / "plain.safetensors"))
    reference = load_pipeline(tiny_wan)
    reference.load_lora_weights(str(tmp_path / "plain.safetensors"))
    block = reference.transformer.blocks[0]
    for name, target in {
        "blocks.0.self_attn.q.diff_b": block.attn1.to_q.base_layer.bias,
        "blocks.0.self_attn.norm_k.diff": block.attn1.norm_k.weight,
        "blocks.0.norm3.diff": block.norm2.weight,
        "patch_embedding.diff": reference.transformer.patch_embedding.weight,
        "head.head.diff_b": reference.transformer.proj_out.bias,
    }.items():
        weights[f"diffusion_model.{name}"] = torch.randn_like(target) / 3
        target.data += weights[f"diffusion_model.{name}"]
    save_file(weights, tmp_path / "fast.safetensors")
    base_output = model.backbone.transformer(*INPUTS).sample
    with open_painter(PaintConfig(loras={str(tmp_path / "fast.safetensors"): 1}), model):
        torch.testing.assert_close(model.backbone.transformer(*INPUTS).sample, reference.transformer(*INPUTS).sample)
    assert torch.equal(model.backbone.transformer(*INPUTS).sample, base_output)


@pytest.mark.parametrize("layer", ["unet.down_blocks.0.to_q", "transformer.blocks.7.attn1.to_q", "blocks.0.attn1.to_q"])
def test_a_lora_that_matches_no_layer_is_rejected(tiny_wan, tmp_path, layer):
    save_file(
        {f"{layer}.lora_A.weight": torch.ones(2, 99), f"{layer}.lora_B.weight": torch.ones(99, 2)}, tmp_path / "x"
    )
    with pytest.raises(LongpaintError, match="match no layer"):
        compute_output(model=tiny_wan, loras={str(tmp_path / "x"): 1})


def test_incompatible_adapter_files_are_rejected(model, tmp_path):
    nano_model = open_model(ModelConfig())
    with pytest.raises(LongpaintError, match="was trained for Wan"):
        find_adapter(nano_model, save_random_adapter(model, tmp_path / "wan"))
    torch.save({}, tmp_path / "pickle")
    with pytest.raises(LongpaintError, match="never loaded"):
        find_adapter(nano_model, str(tmp_path / "pickle"))
    save_file({}, tmp_path / "future", {"longpaint": json.dumps({"version": 99})})
    with pytest.raises(LongpaintError, match="upgrade"):
        find_adapter(nano_model, str(tmp_path / "future"))
