"""The hooked Wan forward pass and each runtime setting, compared with diffusers' unchanged forward pass."""

from functools import cache

import pytest
import torch
from diffusers.hooks.group_offloading import ModuleGroup
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

from longpaint import LongpaintError, PaintConfig
from longpaint.models import acceleration, backbone, kernels
from longpaint.models.lora import attachment
from longpaint.models.wan import attention, hooks
from longpaint.models.wan import backbone as wan_backbone
from tests.models.wan_support import (
    PROMPTS,
    TOKEN_WEIGHTS,
    compute_gradients,
    compute_reference,
    compute_relative_error,
    create_backbone,
    create_lora,
    predict_branches,
)


@pytest.fixture(autouse=True)
def use_the_code_of_large_models(monkeypatch):
    monkeypatch.setattr(wan_backbone, "MIN_MERGED_TRAINING_WIDTH", 0)
    monkeypatch.setattr(attachment, "MAX_MERGED_WEIGHTS", 0)


@pytest.fixture
def compile_counter(monkeypatch):
    """Traces whole blocks, and runs the graphs eagerly."""
    counter = CompileCounterWithBackend("aot_eager")
    compile_function = cache(lambda function: torch.compile(function, backend=counter, dynamic=True, fullgraph=True))
    monkeypatch.setattr(backbone, "_compile_function", compile_function)
    yield counter
    torch.compiler.reset()


@pytest.mark.parametrize("family", ["t2v", "vace", "fun"])
@pytest.mark.parametrize("min_folded_width", [0, 512])
def test_branches_match_diffusers(family, min_folded_width, monkeypatch):
    monkeypatch.setattr(attention, "MIN_FOLDED_WIDTH", min_folded_width)
    monkeypatch.setattr(hooks, "CPU_CHUNK_TOKENS", 7)
    wan = create_backbone(family)
    with attachment.attach_for_painting(wan.transformer, create_lora(wan), {}):
        expected = compute_reference(wan)
        with wan.prepare_for_painting():
            for _ in range(2):  # the second pass reads the cached keys and values
                torch.testing.assert_close(predict_branches(wan), expected, atol=2e-5, rtol=0)
    assert compute_relative_error(expected[0], expected[1]) > 1e-3


def test_per_token_timesteps_match_diffusers():
    wan, weights = create_backbone(), (TOKEN_WEIGHTS > 0).float()
    timestep = 1000 * torch.rand(1, 24, generator=torch.Generator().manual_seed(0))
    with wan.prepare_for_painting():
        actual = predict_branches(wan, weights, timestep=timestep)
    torch.testing.assert_close(actual, compute_reference(wan, weights, timestep=timestep), atol=2e-5, rtol=0)


def test_branches_share_the_first_self_attention_and_prompts_are_projected_once():
    wan, batch_sizes, key_calls = create_backbone(), [], []
    for block in wan.blocks:
        block.attn1.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
        block.attn2.to_k.register_forward_pre_hook(lambda _, inputs: key_calls.append(inputs[0].shape[:2]))
    with wan.prepare_for_painting():
        predict_branches(wan), predict_branches(wan)
    assert batch_sizes == [1, 2, 2] * 2
    assert key_calls == [(2, len(PROMPTS[0]) + 1)] * 3


def test_gelu_matches_torch():
    x = torch.linspace(-60, 60, 300_000).view(-1, 1000)
    torch.testing.assert_close(kernels.apply_gelu_(x.clone()), F.gelu(x, approximate="tanh"), atol=1e-6, rtol=1e-6)


def test_key_weights_are_accurate_in_bfloat16():
    weights, zeros = torch.arange(1.0, 513), torch.zeros(1, 512, 1, 128, dtype=torch.bfloat16)
    queries, keys = kernels._append_weight_channels(zeros, zeros, weights.log())
    scores = keys[0, :, 0].float() @ queries[0, 0, 0].float() / 128**0.5
    torch.testing.assert_close(scores.exp(), weights, rtol=1e-4, atol=0)


class DeviceRecorder(TorchDispatchMode):
    """Records operations on meta tensors that would need a GPU's values on the host, or that mix devices."""

    def __init__(self):
        super().__init__()
        self.mixed_operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x for x in torch.utils._pytree.tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.ndim]
        if len({tensor.device for tensor in tensors}) > 1:
            self.mixed_operations.append(function)
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("family", ["t2v", "vace", "fun"])
def test_a_pass_off_the_cpu_needs_no_synchronization_and_no_attention_bias(family, monkeypatch):
    """A meta tensor has no values, so any read by the host raises."""
    calls, attend = [], F.scaled_dot_product_attention

    def record_attention(queries, keys, values, *args, **kwargs):
        calls.append((queries.shape[3], keys.shape[3], values.shape[3], args, kwargs))
        return attend(queries, keys, values, *args, **kwargs)

    monkeypatch.setattr(F, "scaled_dot_product_attention", record_attention)
    wan = create_backbone(family, device="meta", dtype=torch.bfloat16, attention="native")
    with wan.prepare_for_painting(), DeviceRecorder() as recorder:
        assert predict_branches(wan, TOKEN_WEIGHTS).is_meta
    assert not recorder.mixed_operations
    assert calls == [(24, 24, 24, (), {"scale": 16**-0.5})] * 2 * len(wan.blocks)
    assert type(wan.blocks[0].attn1.to_q) is torch.nn.Linear


def test_offloading_loads_one_block_at_a_time_with_the_current_adapter(monkeypatch):
    wan, events = create_backbone("vace", offload=True), []
    for name in ("onload_", "offload_"):

        def record_transfer(group, name=name, transfer=getattr(ModuleGroup, name)):  # noqa: B008
            assert set(group.cpu_param_dict) == set(group.modules[0].parameters())
            events.append((name, wan.blocks.index(group.modules[0])))
            transfer(group)

        monkeypatch.setattr(ModuleGroup, name, record_transfer)
    for seed in (1, 2):
        with attachment.attach_for_painting(wan.transformer, create_lora(wan, seed), {}):
            expected = compute_reference(wan)
            with wan.prepare_for_painting():
                events.clear()
                torch.testing.assert_close(predict_branches(wan), expected, atol=2e-5, rtol=0)
                assert events == [(name, index) for index in range(5) for name in ("onload_", "offload_")]
    assert not any({"forward", "_diffusers_hook"} & vars(block).keys() for block in wan.blocks)


@pytest.mark.parametrize("offload", [False, True])
def test_fp8_weights_are_close_and_the_originals_are_restored(offload):
    pytest.importorskip("torchao")
    wan = create_backbone(quantization="fp8-weights", offload=offload)
    with attachment.attach_for_painting(wan.transformer, create_lora(wan), {}):
        expected = compute_reference(wan)
        with wan.prepare_for_painting():
            assert wan.blocks[0].attn1.to_q.base_layer.weight.qdata.dtype == torch.float8_e4m3fn
            assert 1e-4 < compute_relative_error(predict_branches(wan), expected) < 0.05
        assert torch.equal(compute_reference(wan), expected)


@pytest.mark.parametrize("settings", [{"attention": "cudnn"}, {"attention": "sage"}, {"quantization": "fp8"}], ids=str)
def test_settings_that_need_a_gpu_are_refused(settings):
    with pytest.raises(LongpaintError, match=f"^{next(iter(settings))}: "):
        create_backbone(**settings).prepare_for_painting()


def test_compiling_offloaded_fp8_weights_is_refused():
    with pytest.raises(LongpaintError, match="cannot all be on"):
        PaintConfig().updated({"compile": True, "offload": True, "quantization": "fp8"})


def test_the_flash_backend_matches_with_weighted_keys():
    wan = create_backbone(attention="flash")
    with wan.prepare_for_painting():
        actual = predict_branches(wan, TOKEN_WEIGHTS)
    torch.testing.assert_close(actual, compute_reference(wan, TOKEN_WEIGHTS), atol=2e-5, rtol=0)


@pytest.mark.parametrize(
    ("cudnn_seconds", "expected"), [(0.5, "_native_cudnn"), (0.98, None), (None, None)], ids=["faster", "tie", "fails"]
)
def test_auto_selects_the_fastest_usable_backend(cudnn_seconds, expected, monkeypatch):
    def get_seconds(backend, *_):
        if (seconds := cudnn_seconds if backend == "_native_cudnn" else 1.0) is None:
            raise RuntimeError("No available kernel")
        return seconds

    monkeypatch.setattr(acceleration, "_time_attention", get_seconds)
    select = acceleration.select_attention_backend.__wrapped__
    assert select("auto", torch.device("cuda"), torch.bfloat16, 128, False) == expected


def test_only_a_long_gpu_job_compiles_by_default(monkeypatch):
    wan = create_backbone(attention="native")
    monkeypatch.setattr(wan_backbone, "run_with_hooks", lambda *_: wan._should_compile)
    wan.prepare_for_painting()
    prompts, decisions = wan._merge_prompts(PROMPTS, use_cache=False), []
    for device, pass_count in (("cuda", 50), ("cuda", 10**12), ("cpu", 10**12)):
        wan.prepare_for_painting()
        wan.model.device = torch.device(device)
        wan.plan_passes(pass_count)
        decisions.append(wan._run_with_hooks({}, torch.ones(1), prompts, hooks.TokenSelection(), 100))
        wan.model.device = torch.device("cpu")
    assert decisions == [False, True, False]


def test_training_gradients_match_diffusers_and_peft(monkeypatch):
    from peft.tuners.lora import Linear

    wan = create_backbone()
    with attachment.attach_for_training(wan.transformer, create_lora(wan), {}, scale=2) as adapter:
        with wan.enable_training(0.5):
            actual = compute_gradients(wan, adapter)
        monkeypatch.setattr(attachment._define_fused_layer(), "forward", Linear.forward)
        assert compute_relative_error(actual, compute_gradients(wan, adapter)) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"offload": True}, {"quantization": "fp8-weights"}], ids=str)
def test_one_compiled_graph_serves_all_blocks_shapes_and_adapters(compile_counter, settings):
    wan = create_backbone(compile=True, **settings)
    for seed, frame_count in ((1, 2), (2, 3)):
        with attachment.attach_for_painting(wan.transformer, create_lora(wan, seed), {}):
            expected = compute_reference(wan, TOKEN_WEIGHTS, frame_count)
            with wan.prepare_for_painting():
                error = compute_relative_error(predict_branches(wan, TOKEN_WEIGHTS, frame_count), expected)
        assert error < (0.05 if "quantization" in settings else 1e-5)
    assert compile_counter.frame_count == 1


@pytest.mark.slow
def test_compiled_training_has_the_same_gradients(compile_counter):
    wan = create_backbone(compile=True)
    with attachment.attach_for_training(wan.transformer, create_lora(wan), {}) as adapter:
        expected = compute_gradients(wan, adapter)
        with wan.enable_training(0.5):
            assert compute_relative_error(compute_gradients(wan, adapter), expected) < 1e-5
    assert compile_counter.frame_count == 1


@pytest.mark.slow
def test_blocks_compiled_by_inductor_match():
    wan = create_backbone(compile=True)
    with attachment.attach_for_painting(wan.transformer, create_lora(wan), {}):
        expected = compute_reference(wan, TOKEN_WEIGHTS)
        with wan.prepare_for_painting():
            assert compute_relative_error(predict_branches(wan, TOKEN_WEIGHTS), expected) < 1e-5
