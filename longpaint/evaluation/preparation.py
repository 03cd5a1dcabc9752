"""Prepare a variant for painting, through the cache: encode its prompts, train its adapter and open its runner."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import safetensors.torch

from longpaint.core.errors import LongpaintError
from longpaint.core.files import write_bytes
from longpaint.core.hashing import compute_hash
from longpaint.data.clips import Clip
from longpaint.evaluation.analyses import AnalysisCache
from longpaint.evaluation.cache import StageCache
from longpaint.evaluation.cases import list_decoding_versions
from longpaint.evaluation.evaluator import Evaluator
from longpaint.evaluation.model_runners import CodecRunner, ModelRunner
from longpaint.evaluation.runners import CaseRunner, ExternalRunner, MethodRunner
from longpaint.evaluation.variants import ModelPool, Variant
from longpaint.models.base import VideoModel
from longpaint.models.lora.adapter import find_adapter
from longpaint.pipeline.painter import Painter, open_painter
from longpaint.pipeline.resolution import hash_weights
from longpaint.training.callbacks import OnStep
from longpaint.training.fitting import CHECKPOINT_FILE, fit_adapter

RUNG_DIRECTORY = "rungs"
"""Holds each partly trained adapter as KEY-STEP.safetensors, and its checkpoint in KEY-STEP/."""


@dataclass
class VariantPreparer:
    cache: StageCache
    models: ModelPool
    run_directory: Path
    training_clips: Sequence[Clip]
    prompts: list[str]
    """All that the study will use, so that the text encoder loads once."""
    analyses: AnalysisCache = field(default_factory=AnalysisCache)

    def prepare_model(self, variant: Variant) -> VideoModel:
        model = self.models.activate_model(variant.config.paint.base_model)
        text_hash = model.hash_parts("text")
        keys = {prompt: compute_hash(text_hash, prompt) for prompt in self.prompts if prompt not in model.text_features}
        if keys and model.reads_text:
            with self.cache.lock_entry("text", text_hash):
                for prompt, key in list(keys.items()):
                    if entry := self.cache.read("text", key):
                        model.text_features[prompt] = safetensors.torch.load(entry)["features"]
                        del keys[prompt]
                model.prepare_text(keys)
                for prompt in keys.keys() & model.text_features.keys():
                    self.cache.write(
                        "text", keys[prompt], safetensors.torch.save({"features": model.text_features[prompt]})
                    )
        return model

    def get_adapter_path(self, variant: Variant) -> Path:
        clips = [(clip.fingerprint, clip.caption) for clip in self.training_clips]
        decoding = list_decoding_versions(self.training_clips)
        keys = (compute_hash(form.training_key, clips, *decoding) for form in variant.list_stored_forms())
        paths = [self.run_directory / "adapters" / key for key in keys]
        stored_paths = (path for path in paths if path.exists() or path.with_suffix(".safetensors").exists())
        path = next(stored_paths, paths[0])
        if variant.stop_step:
            path = self.run_directory / RUNG_DIRECTORY / f"{path.name}-{variant.stop_step}"
        return path.with_suffix(".safetensors")

    def restore_adapter(self, variant: Variant) -> bool:
        """Copy the variant's adapter from the cache if necessary, and return whether the run directory has it."""
        path = self.get_adapter_path(variant)
        if not path.exists() and (entry := self.cache.read("training", path.stem)):
            write_bytes(path, entry)
        return path.exists()

    def train_adapter(self, variant: Variant, on_step: OnStep) -> None:
        """Train the adapter unless it exists. In that case, its cached loss curve is replayed to `on_step`."""
        path, curve = self.get_adapter_path(variant), list[tuple[int, dict[str, float]]]()

        def record_step(step: int, losses: dict[str, float]) -> None:
            curve.append((step, losses))
            on_step(step, losses)

        with self.cache.lock_entry("training", key := path.stem):
            if self.restore_adapter(variant):
                self._replay_curve(key, on_step)
                return
            self._check_initial_weights(variant)
            model, checkpoint_directory = self.prepare_model(variant), path.with_suffix("")
            full_key = self.get_adapter_path(replace(variant, stop_step=None)).stem
            rung_directories = self._list_rung_directories(full_key, variant.stop_step)
            if rung_directories and not (checkpoint_directory / CHECKPOINT_FILE).exists():
                self._replay_curve(rung_directories[-1].name, record_step)
                write_bytes(
                    checkpoint_directory / CHECKPOINT_FILE, (rung_directories[-1] / CHECKPOINT_FILE).read_bytes()
                )
            config, clips = variant.config.training, self.training_clips
            log_directory = self.run_directory / "logs" / full_key
            adapter = fit_adapter(
                model, config, clips, checkpoint_directory, record_step, log_directory, variant.stop_step, self.cache
            )
            adapter.save(path)
            self.cache.write("training", f"{key} curve", json.dumps(curve).encode())
            self.cache.write("training", key, path.read_bytes())
            for directory in rung_directories + ([] if variant.stop_step else [checkpoint_directory]):
                shutil.rmtree(directory, ignore_errors=True)

    def _replay_curve(self, key: str, on_step: OnStep) -> None:
        for step, losses in json.loads(self.cache.read("training", f"{key} curve") or "[]"):
            on_step(step, losses)

    def _list_rung_directories(self, full_key: str, stop_step: int | None) -> list[Path]:
        """Return the directories with a checkpoint of this adapter's finished rungs before `stop_step`, in order."""
        paths = (
            path.with_suffix("") for path in (self.run_directory / RUNG_DIRECTORY).glob(f"{full_key}-*.safetensors")
        )
        by_step = {int(path.name.rpartition("-")[2]): path for path in paths if (path / CHECKPOINT_FILE).exists()}
        return [by_step[step] for step in sorted(by_step) if not stop_step or step < stop_step]

    @contextmanager
    def open_evaluator(self, variant: Variant) -> Iterator[Evaluator]:
        with ExitStack() as stack:
            runner, config = self._create_runner(variant, stack), variant.config
            yield Evaluator(
                runner, config.eval, self.cache, self.run_directory, config.paint.text.prompt, self.analyses
            )

    def _create_runner(self, variant: Variant, stack: ExitStack) -> CaseRunner:
        config = variant.config.paint
        if variant.method_kind == "plugin":
            return MethodRunner(variant.config.method, config)
        if variant.method_kind == "directory":
            return ExternalRunner(Path(str(variant.config.method)))
        model, weights_hash = self.models.get_model(config.base_model), variant.weights_hash
        if variant.trains:
            self._check_initial_weights(variant)
            config = config.updated({"adapter": self.get_adapter_path(variant)})
            weights_hash = hash_weights(config, model, find_adapter(model, config.adapter))

        def open_checked_painter() -> Painter:
            painter = stack.enter_context(open_painter(config, self.prepare_model(variant)))
            _check_weights_hash(variant, painter.weights_hash, weights_hash)
            return painter

        runner_class = ModelRunner if variant.method_kind == "model" else CodecRunner
        return runner_class(config, model, weights_hash, open_checked_painter)

    def _check_initial_weights(self, variant: Variant) -> None:
        config = variant.config.training
        model = self.models.get_model(config.paint.base_model)
        _check_weights_hash(
            variant, hash_weights(config.paint, model, find_adapter(model, config.train.init)), variant.weights_hash
        )


def _check_weights_hash(variant: Variant, actual_hash: str, expected_hash: str) -> None:
    if actual_hash != expected_hash:
        raise LongpaintError(
            f"an adapter or LoRA of '{variant.name}' changed while this command ran; run the command again"
        )
