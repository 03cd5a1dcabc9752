import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import load_file, save_file

from longpaint import StudyConfig, compare
from longpaint.core.progress import ignore_progress
from longpaint.core.versions import STAGE_VERSIONS
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.settings import CacheSettings
from longpaint.metrics.weights import locate_weights
from longpaint.models.pretrained.model import SHIPPED_DIRECTORY
from longpaint.pipeline import painter
from longpaint.studies.compare import Comparison
from tests import random_wan
from tests.helpers import encode_video, render_scene
from tests.studies.support import create_study_config, read_rows, read_scores


def test_only_uncached_stages_are_computed(tmp_path, tiny_wan, computation_counts):
    runs = (tmp_path / str(index) for index in range(99))

    def count_computations(variants, **changes):
        computation_counts.clear()
        run_directory = compare(create_study_config(variants, model=tiny_wan, adapter="train", **changes), next(runs))
        return {
            name: count
            for name, count in computation_counts.items()
            if name != "loading" or len(computation_counts) == 1
        }, run_directory

    one = {"a": {}}
    counts, first = count_computations(one)
    assert counts == {"text": 1, "training": 1, "encoding": 2, "painting": 2, "psnr": 2, "fill": 2}
    counts, again = count_computations(one)
    assert (counts, read_rows(again)) == ({}, read_rows(first))
    assert count_computations(one | {"b": {"sampler.window": 13}})[0] == {"painting": 2, "psnr": 2, "fill": 2}
    assert count_computations(one, eval={"metrics": ["psnr", "fill", "ssim"]})[0] == {"ssim": 2}
    assert count_computations(one, eval={"clips": 3})[0] == {"encoding": 1, "painting": 1, "psnr": 1, "fill": 1}
    assert count_computations({"a": {"loss.lambda": 0.2}})[0] == {"training": 1, "painting": 2, "psnr": 2, "fill": 2}


@pytest.mark.parametrize(("strategies", "paintings"), [({}, 1), ({"blend": "ramp"}, 2), ({"noise": "freenoise"}, 2)])
def test_overlaps_with_equal_window_ranges_are_sampled_once(tmp_path, computation_counts, strategies, paintings):
    # On 17 frames, windows of 13 start at latents 0 and 1 with either overlap.
    variants = {str(overlap): {"sampler": {"window": 13, "overlap": overlap, **strategies}} for overlap in (4, 12)}
    shared = read_scores(compare(create_study_config(variants, eval={"clips": 1}), tmp_path / "shared"))
    assert computation_counts["painting"] == paintings
    uncached_config = create_study_config(variants, eval={"clips": 1}, cache={"gb": 0, "dir": tmp_path / "none"})
    assert read_scores(compare(uncached_config, tmp_path / "apart")) == shared


def test_seconds_include_cached_stages(tmp_path, monkeypatch):
    encode_shot = painter.encode_shot
    monkeypatch.setattr(painter, "encode_shot", lambda *args: time.sleep(0.3) or encode_shot(*args))
    first = read_rows(
        compare(create_study_config({"a": {}, "encoding is cached": {"sampler.window": 13}}), tmp_path / "1")
    )
    assert all(float(row["seconds"]) > 0.3 for row in first)
    shutil.rmtree(StageCache(CacheSettings()).root / "scoring")
    assert all(
        float(row["seconds"]) > 0.3 for row in read_rows(compare(create_study_config({"a": {}}), tmp_path / "2"))
    )


CHANGES = {
    **{"dtype": "bfloat16", "offload": True, "prompt": "b", "prompts": {5: "c"}, "negative_prompt": "d", "seed": 1},
    **{"size": "16x16", "tile": "16x16", "cuts": False, "fast": True, "padding": "zero-latents", "edges": "paste"},
    **{"adapter": "none", "method": "telea", "model": "OTHER", "components": "OTHER", "loras": "LORA", "data": "CLIPS"},
    **{"prefill": "flow", "adapter_scale": 0.5, "vae_dtype": "bfloat16", "static_camera": "background"},
    **{"compile": False, "attention": "flash", "quantization": "fp8-weights"},
    "trainer": {"gradient_clip_val": 0.001},
    "sampler": {
        **{"solver": "heun", "steps": 3, "evaluations": 5, "shift": 2, "start": 0.5, "guidance": 2, "window": 13},
        **{"windows": "shifting", "overlap": 0, "blend": "ramp", "join": "state", "noise": "freenoise"},
        "smoothing": "iterative",
        "focus": "near",
        **{"guidance_until": 0.5, "strength": 0.5, "low_noise_guidance": 2, "step_cache": 0.1, "guidance_interval": 2},
    },
    "train": {
        **{
            "conditioning": "in-place",
            "rank": 2,
            "alpha": 3,
            "dropout": 0.1,
            "target_modules": ["to_q"],
            "init": "ADAPTER",
            "steps": 3,
            "batch": 2,
            "accumulate": 2,
            "lr": 0.1,
        },
        **{"optimiser": "muon", "schedule": "constant", "shift": 1, "frames": 9, "size": "48x32", "masks": ["border"]},
        **{
            "resample": True,
            "world": {"name": "shapes"},
            "drop_first_latent": False,
            "augment": True,
            "scenes": 0.5,
            "seed": 1,
        },
    },
    "loss": {
        "lambda": 0.1,
        "space": "latent",
        "normalise": "region",
        "time_weight": 2,
        "weighting": "bell",
        "tiles": 2,
        "terms": {"dual_region": {"weight": 0.5}},
    },
    "eval": {
        **{"frames": 13, "size": "48x32", "fit": "stretch", "masks": ["border"], "dilate": 1, "lpips_every": 2},
        **{"raw": False, "has_truth": False, "converged": 8, "weights": "VGG_WEIGHTS", "data": "CLIPS"},
        "world": {"name": "shapes"},
    },
}
EXEMPT_KEYS = {
    "have one valid value here": {
        "train.target",
        "train.mix",
        "train.architecture",
        "train.without",
        "device",
    },
    "select which results are computed": {
        *("variants", "grid", "ablate", "references", "quoted", "objective", "eval.metrics", "eval.clips"),
        *("eval.seeds", "eval.training_seeds", "eval.videos", "eval.names", "eval.average", "best_config"),
    },
    "select where the work runs": {
        *("launcher", "storage", "slurm.partition", "slurm.account", "slurm.qos", "slurm.constraint", "slurm.gres"),
        *("slurm.cpus", "slurm.memory_gb", "slurm.minutes", "slurm.max_timeouts"),
    },
    "apply only to the shapes world": {
        f"{section}.world.{key}" for section in ("train", "eval") for key in ("objects", "captions")
    },
    "keyed by its content": {"eval.mask_folder", "eval.truth"},
    "select the defaults of other keys": {"defaults_version"},
    "trade training memory for time": {"train.checkpointing", "train.recomputed", "train.strategy"},
    "cannot change a result": {
        *("workers", "cache.dir", "cache.gb", "wandb.mode", "wandb.project", "wandb.entity", "train.workers"),
        *("train.preload_gb", "train.save_every", "train.validate_every", "train.validation_clips"),
    },
}


def test_every_result_setting_changes_the_cache_key(tmp_path, tiny_wan, clip_directory):
    changes = StudyConfig.flatten_keys(CHANGES)
    assert changes.keys() | set().union(*EXEMPT_KEYS.values()) == StudyConfig.get_fields().keys()
    base = create_study_config(
        {"a": {}}, model=tiny_wan, adapter="train", objective="seam", eval={"clips": 1, "metrics": "fill,lpips"}
    )
    adapter = next(compare(base, tmp_path / "base").glob("adapters/*"))
    other = random_wan.save_t2v(tmp_path / "other", seed=1)
    layer = "transformer.blocks.0.attn1.to_q"
    save_file(
        {f"{layer}.lora_A.weight": torch.ones(1, 24), f"{layer}.lora_B.weight": torch.ones(24, 1)}, tmp_path / "l"
    )
    vgg_weights = load_file(locate_weights("lpips", {}))
    save_file(
        {name: value.half() for name, value in vgg_weights.items() if "features" in name}, tmp_path / "vgg.safetensors"
    )
    files = {"OTHER": other, "LORA": {str(tmp_path / "l"): 1}, "CLIPS": clip_directory, "ADAPTER": adapter}
    files["VGG_WEIGHTS"] = {"lpips": str(tmp_path / "vgg.safetensors")}

    def is_cached(config, name):
        comparison = Comparison("compare", config, tmp_path / name, ignore_progress)
        [variant], [case] = comparison.variants, comparison.study.cases
        if variant.trains and not comparison.study.preparer.restore_adapter(variant):
            return False
        with comparison.study.preparer.open_evaluator(variant) as evaluator:
            return evaluator.is_cached(case)

    assert is_cached(base, "unchanged")
    stale = [key for key, value in changes.items() if is_cached(base.updated({key: files.get(str(value), value)}), key)]
    assert stale == []


def test_a_trainer_logger_is_not_part_of_a_study_hash():
    config = create_study_config(trainer={"gradient_clip_val": 0.5})
    assert config.updated({"trainer.logger": "CSVLogger"}).to_hashed_dict() == config.to_hashed_dict()
    assert config.to_hashed_dict()["trainer"] == {"gradient_clip_val": 0.5}


@pytest.mark.parametrize(
    "change",
    [{"padding": "zero-latents"}, {"tile": "32x32"}, {"size": "32x32"}, {"dtype": "bfloat16"}, {"sampler.start": 0.5}],
    ids=str,
)
def test_warm_and_cold_caches_give_equal_scores(tmp_path, change):
    base = create_study_config({"a": {}}, eval={"masks": ["border"], "size": "64x48", "clips": 1})
    before, warm = (read_scores(compare(base.updated(c), tmp_path / str(i))) for i, c in enumerate(({}, change)))
    assert (
        before
        != warm
        == read_scores(compare(base.updated(change | {"cache.gb": 0, "cache.dir": tmp_path}), tmp_path / "cold"))
    )


def test_changed_clips_weights_plugins_and_stage_versions_invalidate_the_cache(
    tmp_path, monkeypatch, computation_counts
):
    model, data = shutil.copytree(SHIPPED_DIRECTORY / "wan-nano", tmp_path / "model"), tmp_path / "data"
    data.mkdir()
    monkeypatch.chdir(tmp_path)
    encode_video(data / "a.mkv", render_scene(9))
    blend = "from longpaint import Blend\nclass B(Blend):\n def weights(self, n, overlap): return [{}] * n"
    (tmp_path / "mine.py").write_text(blend.format(1.0))
    config = create_study_config({"a": {"sampler.blend": f"{tmp_path}/mine.py:B"}}, model=model, data=data)

    def scale_weights(file):
        save_file({name: value * 1.01 for name, value in load_file(model / file).items()}, model / file)

    steps = [
        lambda: None,
        lambda: encode_video(data / "a.mkv", render_scene(9, name="other")),
        lambda: scale_weights("transformer.safetensors"),
        lambda: scale_weights("codec.safetensors"),
        lambda: (tmp_path / "mine.py").write_text(blend.format(2.0)),
        lambda: monkeypatch.setitem(STAGE_VERSIONS, "painting", STAGE_VERSIONS["painting"] + 1),
    ]
    for index, step in enumerate(steps):
        step()
        compare(config, tmp_path / str(index))
        assert computation_counts["painting"] == index + 1
    (data / "a.mkv").rename(data / "renamed.mkv")
    compare(config, tmp_path / "renamed")
    assert computation_counts["painting"] == len(steps)


def test_concurrent_workers_compute_an_entry_once(tmp_path):
    calls = []

    def get_entry(_):
        return StageCache(CacheSettings()).get_or_compute(
            "text", "key", lambda: calls.append(time.sleep(0.2)) or b"value"
        )

    with ThreadPoolExecutor(4) as pool:
        assert (set(pool.map(get_entry, range(4))), len(calls)) == ({b"value"}, 1)


def test_eviction_is_lru_and_a_corrupt_entry_is_a_miss():
    cache = StageCache(CacheSettings(gb=35e-6))
    for index, key in enumerate("abc"):
        cache.write("painting", key, bytes(10_000))
        os.utime(cache._get_path("painting", key), (index, index))
    cache.read("painting", "a")
    cache.write("scoring", "d", bytes(10_000))
    assert [cache.has_entry("painting", key) for key in "abc"] == [True, False, True]
    cache._get_path("scoring", "d").write_bytes(cache._get_path("scoring", "d").read_bytes()[:-1])
    assert cache.read("scoring", "d") is None


def test_listing_and_clearing_preserve_unrelated_files(run_cli, tmp_path):
    StageCache(CacheSettings(dir=str(tmp_path))).write("text", "key", b"value")
    (tmp_path / "text" / "mine.txt").write_text("keep")
    assert "1 entries" in run_cli("cache", "--cache.dir", tmp_path).out
    assert "1 entries" not in run_cli("cache", "clear", "--cache.dir", tmp_path).out
    assert [path.name for path in tmp_path.rglob("*.*")] == ["mine.txt"]
