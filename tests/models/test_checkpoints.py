"""Each file layout gives the model that diffusers' layout gives, offline, and unusable checkpoints are refused."""

import json
import os
import shutil

import diffusers
import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file

from longpaint import LongpaintError
from longpaint.media.pixels import to_video
from longpaint.metrics import weights as metric_weights
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter
from longpaint.models.settings import ModelConfig
from longpaint.models.wan import model as wan_model
from longpaint.models.wan.conditioning import FunInP
from tests import random_wan, wan_layouts
from tests.helpers import decode_video, render_scene


def open_wan(source, **settings):
    return open_model(ModelConfig(model=str(source), **settings))


def assert_equal_weights(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)


def save_one_head_transformer(directory, model_class=diffusers.WanTransformer3DModel, **arguments):
    transformer = model_class(**random_wan.TINY_TRANSFORMER | {"num_attention_heads": 1} | arguments)
    transformer.save_pretrained(directory / "transformer")
    return transformer


@pytest.fixture(scope="module")
def original_a14b(tiny_a14b, tmp_path_factory):
    return wan_layouts.save_original(tiny_a14b, tmp_path_factory.mktemp("original"))


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """An empty cache, with the hub offline. The hub reads these variables at import."""
    for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path / "hub")}.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv(name, "1" if value is True else value)
    return tmp_path / "hub"


@pytest.mark.parametrize(
    ("fixture", "layout"), [("tiny_a14b", "original"), ("tiny_ti2v", "original"), ("tiny_ti2v", "diffusers")]
)
@torch.no_grad()
def test_a_cached_hub_model_loads_offline_with_the_same_weights(fixture, layout, request, hub_cache, tmp_path):
    source = request.getfixturevalue(fixture)
    files = wan_layouts.save_original(source, tmp_path / "original") if layout == "original" else source
    wan_layouts.save_hub_cache(files, hub_cache, "test-owner/wan")
    actual, expected = open_wan("test-owner/wan"), open_wan(source)
    assert actual.compute_revision("text") == f"test-owner/wan@{'1' * 40}"
    assert (actual.identity, actual.expert_boundary) == (expected.identity, expected.expert_boundary)
    assert_equal_weights(actual.load_transformer(), expected.load_transformer())
    assert_equal_weights(actual.codec.vae, expected.codec.vae)
    assert torch.equal(actual.codec.std, expected.codec.std)
    assert torch.equal(actual.get_text_features(["a cat"]), expected.get_text_features(["a cat"]))


def test_an_uncached_hub_model_is_refused_offline(hub_cache):
    with pytest.raises(LongpaintError, match="hf download test-owner/wan"):
        open_wan("test-owner/wan")


def test_cached_metric_weights_are_found_offline(hub_cache, tmp_path):
    (tmp_path / "files").mkdir()
    for name in metric_weights.CLIP_FILES:
        (tmp_path / "files" / name).touch()
    clip = wan_layouts.save_hub_cache(tmp_path / "files", hub_cache, metric_weights.CLIP_REPOSITORY)
    vgg = wan_layouts.save_hub_cache(tmp_path / "files", hub_cache, metric_weights.VGG_REPOSITORY)
    assert metric_weights.locate_weights("clip", {}) == clip
    assert metric_weights.locate_weights("lpips", {}) == vgg / "model.safetensors"


@pytest.mark.slow
@pytest.mark.parametrize("z_dim", [16, 48])
@torch.no_grad()
def test_pth_files_written_by_diffsynth_compute_the_same_values(z_dim, tiny_ti2v, original_a14b, tmp_path, monkeypatch):
    """DiffSynth's modules have Wan's own code and names, so this test does not rely on `wan_layouts`' tables."""
    vaes = pytest.importorskip("diffsynth.models.wan_video_vae")
    t5 = pytest.importorskip("diffsynth.models.wan_video_text_encoder")
    torch.manual_seed(0)
    vae = vaes.VideoVAE_(dim=4, z_dim=16) if z_dim == 16 else vaes.VideoVAE38_(dim=4, dec_dim=8)
    encoder = t5.WanTextEncoder(vocab=40, dim=16, dim_attn=8, dim_ffn=24, num_heads=2, num_layers=2).eval()
    for weight in [*vae.parameters(), *encoder.parameters()]:
        weight += torch.randn_like(weight) / 20  # norms and zero-initialized layers would otherwise be interchangeable
    torch.save(vae.state_dict(), tmp_path / ("Wan2.1_VAE.pth" if z_dim == 16 else "Wan2.2_VAE.pth"))
    torch.save(encoder.state_dict(), tmp_path / "models_t5_umt5-xxl-enc-bf16.pth")
    with monkeypatch.context() as patch:  # the wrapper holds the statistics, and would build a full-size VAE
        patch.setattr(vaes, "VideoVAE_" if z_dim == 16 else "VideoVAE38_", lambda **_: vae)
        scale = (vaes.WanVideoVAE if z_dim == 16 else vaes.WanVideoVAE38)().scale
    model = open_wan(original_a14b if z_dim == 16 else tiny_ti2v, components=str(tmp_path))
    video = to_video(render_scene(9, (32, 32)))
    latents = vae.encode(video, scale)
    torch.testing.assert_close(model.codec.encode(video)[0], latents, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.codec.decode(latents)[0], vae.decode(latents, scale), atol=1e-4, rtol=0)
    tokens = torch.randint(40, (1, 150))
    actual = model.components.load_text_encoder(torch.float32)(tokens).last_hidden_state
    torch.testing.assert_close(actual, encoder(tokens), atol=1e-4, rtol=0)


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
@pytest.mark.parametrize("is_vace", [False, True])
def test_a_single_file_gives_its_architecture_and_weights(prefix, is_vace, tmp_path):
    vace = {"model_class": diffusers.WanVACETransformer3DModel, "num_layers": 4, "vace_layers": [0, 2]}
    expected = save_one_head_transformer(tmp_path, **vace if is_vace else {})
    save_file(wan_layouts.read_single_file_weights(tmp_path / "transformer", prefix), tmp_path / "wan.safetensors")
    actual = open_wan(tmp_path / "wan.safetensors").load_transformer()
    assert_equal_weights(actual, expected)
    assert actual.config.get("vace_layers") == expected.config.get("vace_layers")


@pytest.mark.parametrize(("scale_name", "marker"), [("scale_weight", "scaled_fp8"), ("weight_scale", "x.comfy_quant")])
def test_scaled_fp8_weights_are_dequantized(scale_name, marker, tmp_path):
    expected = save_one_head_transformer(tmp_path).blocks[1].ffn.net[2].weight
    weights, layer = wan_layouts.read_single_file_weights(tmp_path / "transformer", ""), "blocks.1.ffn.2"
    scale = weights[f"{layer}.weight"].abs().max() / 448
    weights[f"{layer}.weight"] = (weights[f"{layer}.weight"] / scale).to(torch.float8_e4m3fn)
    weights |= {f"{layer}.{scale_name}": scale, marker: torch.zeros(2, dtype=torch.uint8)}
    save_file(weights, tmp_path / "wan.safetensors")
    actual = open_wan(tmp_path / "wan.safetensors").load_transformer().blocks[1].ffn.net[2].weight
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=2**-4)  # e4m3 has three mantissa bits
    save_file(weights | {f"{layer}.{scale_name}": torch.ones(3)}, tmp_path / "blockwise.safetensors")
    with pytest.raises(LongpaintError, match=f"{layer}.{scale_name} in an unsupported quantization"):
        open_wan(tmp_path / "blockwise.safetensors").load_transformer()


@pytest.mark.parametrize(
    "names", [("wan2.2_t2v_high_noise_14B", "wan2.2_t2v_low_noise_14B"), ("T2V-A14B_HIGH_fp8", "T2V-A14B-LOW_fp8")]
)
def test_either_expert_file_loads_both(names, tiny_a14b, tmp_path):
    high_noise, low_noise = (tmp_path / f"{name}.safetensors" for name in names)
    save_file(wan_layouts.read_single_file_weights(tiny_a14b / "transformer"), high_noise)
    with pytest.raises(LongpaintError, match="put the low_noise file in the same directory"):
        open_wan(high_noise)
    save_file(wan_layouts.read_single_file_weights(tiny_a14b / "transformer_2"), low_noise)
    for path in (high_noise, low_noise):
        assert_equal_weights(open_wan(path).load_transformer(), open_wan(tiny_a14b).load_transformer())


def test_half_of_a14b_is_refused(tiny_a14b, original_a14b, tmp_path):
    with pytest.raises(LongpaintError, match="only one of"):
        open_wan(original_a14b / "high_noise_model")
    for name in ("transformer_2", "model_index.json"):
        with pytest.raises(LongpaintError, match="both transformer_2 and a boundary_ratio"):
            open_wan(shutil.copytree(tiny_a14b, tmp_path / name, ignore=shutil.ignore_patterns(name)))


@pytest.mark.parametrize("layout", ["diffusers", "original"])
def test_unused_and_missing_weights_are_named(layout, tmp_path):
    transformer = save_one_head_transformer(tmp_path / "diffusers")
    wan_layouts.save_original_transformer(tmp_path / "original", transformer.state_dict(), transformer.config)
    [path] = (tmp_path / layout).rglob("*.safetensors")
    weights = {name: value.clone() for name, value in load_file(path).items()}
    save_file(weights | {"ref_conv.weight": torch.ones(2)}, path)
    with pytest.raises(LongpaintError, match=r"would not use, such as ref_conv\.weight"):
        open_wan(tmp_path / layout).load_transformer()
    del weights["patch_embedding.bias"]
    save_file(weights, path)
    with pytest.raises(LongpaintError, match=r"lacks 1 weights, such as patch_embedding\.bias"):
        open_wan(tmp_path / layout).load_transformer()


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("Wan2.1-Fun-14B-InP", {"dim": 5120}, None),
        ("small", {}, None),
        ("Wan2.1-I2V-14B-480P", {"dim": 5120}, "Wan I2V"),
        ("inputs", {"dim": 5120}, "Wan I2V"),
        ("Wan2.1-Fun-V1.1-1.3B-Control", {"in_dim": 48, "add_ref_conv": True}, "has ref_conv"),
        ("Wan2.2-Fun-5B-InP", {"in_dim": 100, "out_dim": 48}, "100 input channels"),
    ],
)
def test_fun_inp_is_distinguished_from_similar_models(name, changes, message, tmp_path):
    (directory := tmp_path / name).mkdir()
    config = {"dim": 1536, "num_heads": 4, "in_dim": 36, "out_dim": 16, "ffn_dim": 8, "num_layers": 1}
    (directory / "config.json").write_text(json.dumps(config | changes))
    if message is None:
        assert isinstance(open_wan(directory).native_conditioning, FunInP)
        (directory / "Wan2.1_VAE.pth").touch()
        sources = [open_wan(directory, defaults_version=version).components.source for version in (1, 2)]
        assert sources == ["Wan-AI/Wan2.1-T2V-1.3B-Diffusers", str(directory)]
    else:
        with pytest.raises(LongpaintError, match=message):
            open_wan(directory)


def test_an_unused_component_is_named(tmp_path):
    save_one_head_transformer(tmp_path)
    (tmp_path / "model_index.json").write_text(json.dumps({"image_encoder": ["transformers", "CLIPVisionModel"]}))
    with pytest.raises(LongpaintError, match="has image_encoder"):
        open_wan(tmp_path)


def test_components_with_other_latents_are_refused(tiny_ti2v, tiny_wan):
    with pytest.raises(LongpaintError, match="16 latent channels, but the model has 48"):
        open_wan(tiny_ti2v, components=tiny_wan).load_codec()


def test_a_pth_file_cannot_execute_code(tiny_wan, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    torch.save({"encoder.conv1.weight": Payload()}, tmp_path / "Wan2.1_VAE.pth")
    with pytest.raises(LongpaintError, match="never loaded"):
        open_wan(tiny_wan, components=str(tmp_path)).load_codec()
    assert not (tmp_path / "unpickled").exists()


def test_the_vae_stays_in_float32_unless_asked(tiny_wan):
    default, halved = (open_wan(tiny_wan, dtype="bfloat16", **extra) for extra in ({}, {"vae_dtype": "bfloat16"}))
    assert (default.codec.vae.dtype, halved.codec.vae.dtype) == (torch.float32, torch.bfloat16)
    assert default.hash_parts("codec") != halved.hash_parts("codec")
    assert open_wan(tiny_wan, dtype="bfloat16", defaults_version=1).hash_parts("codec") == halved.hash_parts("codec")


def test_offload_holds_one_text_encoder_layer_at_a_time(original_a14b):
    model, resident_counts = open_wan(original_a14b, offload=True), []
    _, encoder = model.load_text_encoder()
    encoder.encoder.block[0].register_forward_hook(
        lambda *_: resident_counts.append(sum(not weight.is_meta for weight in encoder.encoder.block.parameters()))
    )
    encoder(torch.ones(1, 2, dtype=torch.long))
    assert resident_counts == [0]
    assert torch.equal(model.get_text_features(["a cat"]), open_wan(original_a14b).get_text_features(["a cat"]))


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["diffusers", "original", "single-file"])
@pytest.mark.parametrize("version", ["2.1", "a14b", "ti2v"])
def test_each_layout_trains_paints_and_verifies_offline(
    version, layout, tiny_a14b, tiny_ti2v, hub_cache, clip_directory, tmp_path, run_cli, monkeypatch
):
    source = shutil.copytree(tiny_ti2v if version == "ti2v" else tiny_a14b, tmp_path / "source")
    if version == "2.1":
        shutil.rmtree(source / "transformer_2")
        (source / "model_index.json").unlink()
    model = "test-owner/wan"
    if layout == "single-file":
        wan_layouts.save_hub_cache(source, hub_cache, wan_model.SHARED_COMPONENTS[open_wan(source).geometry])
        names = (
            {"transformer_2": "low_noise", "transformer": "high_noise"} if version == "a14b" else {"transformer": "wan"}
        )
        for subdirectory, name in names.items():
            model = tmp_path / f"{name}.safetensors"
            save_file(wan_layouts.read_single_file_weights(source / subdirectory), model)
    else:
        files = wan_layouts.save_original(source, tmp_path / "original") if layout == "original" else source
        wan_layouts.save_hub_cache(files, hub_cache, model)
    training = "--train.steps 2 --train.batch 4 --train.frames 5 --train.size 32x32 --train.validation_clips 0"
    run = tmp_path / "run"
    run_cli(
        "train", "--model", model, "--data", clip_directory, "--out", run, "--wandb.mode", "disabled", *training.split()
    )
    assert all(weight.any() for weight in Adapter.load(run).weights.values())
    painting = "--box 8,8,16,16 --prompt cat --sampler.steps 2 --sampler.window 5 --size 64x32"
    run_cli(
        "paint",
        f"{clip_directory}/a.mp4",
        "-o",
        tmp_path / "out.mp4",
        "--model",
        model,
        "--adapter",
        run,
        *painting.split(),
    )
    assert len(decode_video(tmp_path / "out.mp4")) == 13
    monkeypatch.setattr("longpaint.evaluation.parity.FRAME_SIZE", (32, 32))
    output = run_cli("verify", "--model", model, "--out", tmp_path / "verify", "--sampler.steps", 1, "--size", "64x32")
    assert [line.split()[0] for line in output.out.splitlines()] == ["ok"] * 6
