"""The exported modules in a user's own Trainer, and the `trainer` setting."""

import csv
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, WandbLogger

from longpaint import ClipDataModule, InpaintingModule, LongpaintError, compare, train
from longpaint.data.clips import load_clips
from longpaint.models.loading import open_model
from longpaint.models.lora.adapter import Adapter
from longpaint.training.resolution import resolve_training_config
from tests.helpers import create_box_masks, paint_arrays, render_scene
from tests.studies import wandb_log
from tests.studies.support import create_study_config
from tests.training.support import QUIET_TRAINER, create_config, fit_with_trainer, load_weights

MASK_SOURCE = """\
import numpy as np
import longpaint
class Stripes(longpaint.MaskGenerator):
    def generate_mask(self, frame_index, size, seed):
        return np.indices(size[::-1])[1] % 8 == (seed + frame_index) % 8
class Failing(longpaint.MaskGenerator):
    def generate_mask(self, frame_index, size, seed):
        return 1 / 0
"""


def read_column(directory, name):
    [path] = Path(directory).rglob("metrics.csv")
    return [float(row[name]) for row in csv.DictReader(path.read_text().splitlines()) if row[name]]


def get_weights(trainer):
    return trainer.lightning_module.get_adapter().weights


@pytest.mark.parametrize(("clip_count", "trained_count", "max_steps"), [(0, 0, 2), (2, 2, 3), (4, 3, 11)])
def test_checkpoint_of_a_users_trainer_becomes_an_adapter(clip_directory, clip_count, trained_count, max_steps):
    Path("clips").mkdir()
    for path in sorted(Path(clip_directory).glob("*.mp4"))[:clip_count]:
        shutil.copy(path, "clips")
    config = create_config(data="clips" if clip_count else None, train={"steps": None, "validation_clips": 2})
    checkpoint = ModelCheckpoint(monitor="val/loss")
    fit_with_trainer(config, max_steps=max_steps, logger=CSVLogger("logs"), callbacks=[checkpoint])
    losses = read_column("logs", "val/loss")
    assert len(losses) == len(read_column("logs", "train/loss")) == (6 if max_steps == 11 else max_steps)
    assert float(checkpoint.best_model_score) == pytest.approx(min(losses))

    module = InpaintingModule.load_from_checkpoint(checkpoint.best_model_path)
    adapter = Adapter.load(module.save_adapter("mine.safetensors"))
    assert len(torch.load(checkpoint.best_model_path, weights_only=True)["state_dict"]) == len(adapter.weights)
    assert len(adapter.record.trained_on) == trained_count
    assert set(adapter.record.trained_on) <= {clip.fingerprint for clip in load_clips(clip_directory)}
    [metrics] = Trainer(**QUIET_TRAINER).validate(module, datamodule=ClipDataModule(config), verbose=False)
    assert metrics["val/loss"] == pytest.approx(min(losses))
    frames = render_scene(5, (32, 32))
    assert not np.array_equal(paint_arrays(frames, create_box_masks(frames), {"adapter": "mine.safetensors"}), frames)


def test_users_trainer_gives_the_weights_of_longpaint_train_even_after_validate(clip_directory):
    config = create_config(data=clip_directory)
    module, data = InpaintingModule(config), ClipDataModule(config)
    trainer = Trainer(**QUIET_TRAINER, max_steps=3, enable_checkpointing=False)
    trainer.validate(module, datamodule=data, verbose=False)
    trainer.fit(module, datamodule=data)
    torch.testing.assert_close(get_weights(trainer), load_weights(train(config, "run")), atol=0, rtol=0)


def test_resuming_from_any_checkpoint_gives_the_uninterrupted_weights():
    """An epoch has two steps. A resumed ModelCheckpoint also saves within the first gradient accumulation."""
    config = create_config(train={"steps": 12, "dropout": 0.2, "rank": 1}, loss={"space": "latent"})

    def fit(directory, ckpt_path=None):
        callbacks = [
            ModelCheckpoint(
                directory, "step{step}", auto_insert_metric_name=False, every_n_train_steps=1, save_top_k=-1
            ),
            ModelCheckpoint(directory, "epoch{step}", auto_insert_metric_name=False, save_top_k=-1),
            EarlyStopping("val/loss", patience=99),
        ]
        return get_weights(
            fit_with_trainer(config, ckpt_path, callbacks=callbacks, accumulate_grad_batches=2, limit_val_batches=1)
        )

    expected = fit("first")
    for index, path in enumerate(["first/step9", "resumed0/step9", "first/step10", "first/epoch10"]):
        torch.testing.assert_close(fit(f"resumed{index}", f"{path}.ckpt"), expected, atol=0, rtol=0)


def test_schedule_spans_max_steps_and_reaches_stock_loggers():
    loggers = [CSVLogger("logs"), WandbLogger("mine", Path.cwd(), mode="offline", reinit="create_new")]
    fit_with_trainer(
        create_config(), max_steps=6, logger=loggers, callbacks=[LearningRateMonitor()], log_every_n_steps=1
    )
    loggers[1].experiment.finish()
    rates = np.array(read_column("logs", "lr-AdamW"))
    assert rates / rates[0] == pytest.approx([1, 1, 1, 3 / 3.6, 2 / 3.6, 1 / 3.6])
    [(_, rows)] = wandb_log.read_offline_runs(Path()).values()
    assert {"train/loss", "train/dual_region_loss", "val/loss", "lr-AdamW"} < set().union(*rows)


def test_subclass_overrides_the_optimizer_and_trainer_clips_gradients():
    class SgdModule(InpaintingModule):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1)

    config = create_config()
    before = InpaintingModule(config).get_adapter().weights
    after = get_weights(fit_with_trainer(config, module_class=SgdModule, max_steps=1, gradient_clip_val=1e-4))
    update_norm = torch.nn.utils.get_total_norm([after[name] - before[name] for name in before])
    assert float(update_norm) == pytest.approx(1e-4, rel=0.01)


@pytest.mark.parametrize("model", ["wan-nano", "tempco-nano"])
def test_mixed_precision_runs_the_transformer_in_bfloat16(model):
    losses = [
        float(fit_with_trainer(create_config(model=model), max_steps=1, precision=value).callback_metrics["train/loss"])
        for value in ("32-true", "bf16-mixed")
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.1)


@pytest.mark.parametrize(
    "change", [{"alpha": 4}, {"rank": 4}, {"conditioning": "residual"}, {"target_modules": "to_q"}]
)
def test_mismatched_checkpoint_is_refused(change):
    fit_with_trainer(create_config(), max_steps=1, limit_val_batches=0).save_checkpoint("a.ckpt")
    with pytest.raises(LongpaintError, match=rf"train\.{next(iter(change))}"):
        fit_with_trainer(create_config(train=change), "a.ckpt")


def test_shared_model_is_restored():
    model = open_model(create_config().paint.base_model)
    expected = {name: value.clone() for name, value in model.backbone.transformer.state_dict().items()}
    config = resolve_training_config(create_config(), model)
    with closing(InpaintingModule(config, model)) as module:
        Trainer(**QUIET_TRAINER, max_steps=1, enable_checkpointing=False).fit(module, datamodule=ClipDataModule(config))
    torch.testing.assert_close(model.backbone.transformer.state_dict(), expected, atol=0, rtol=0)
    assert not any(parameter.requires_grad for parameter in model.backbone.transformer.parameters())


@pytest.mark.slow
def test_workers_run_mask_plugins(clip_directory):
    Path("stripes.py").write_text(MASK_SOURCE)
    config = create_config(data=clip_directory, train={"masks": "stripes.Stripes"})
    actual = load_weights(train(config.updated({"train.workers": 1}), "workers"))
    torch.testing.assert_close(actual, load_weights(train(config, "main")), atol=0, rtol=0)
    with pytest.raises(LongpaintError, match=r"\Atrain\.masks: stripes\.py:8: ZeroDivisionError.*\Z"):
        train(config.updated({"train": {"workers": 1, "masks": "stripes.Failing"}}), "failing")


def test_trainer_setting_passes_callbacks_and_loggers():
    stopping = {"name": "EarlyStopping", "monitor": "val/loss", "patience": 1, "min_delta": 100}
    callbacks = [stopping, "lightning.pytorch.callbacks.LearningRateMonitor"]
    run_directory = train(
        create_config(trainer={"logger": "CSVLogger", "callbacks": callbacks}, train={"steps": 9}), "run"
    )
    assert read_column(run_directory, "train/step") == [1, 2]
    assert len(read_column(run_directory, "val/loss")) == len(read_column(run_directory, "lr-AdamW")) == 2
    assert list(Path().iterdir()) == [run_directory]


def test_only_trainer_arguments_that_can_change_weights_are_hashed():
    def get_hashed(**trainer):
        return create_config(trainer=trainer).to_hashed_dict()

    assert get_hashed(logger="CSVLogger", callbacks="LearningRateMonitor", log_every_n_steps=5) == get_hashed()
    assert get_hashed(gradient_clip_val=2) != get_hashed() != get_hashed(callbacks="WeightAveraging")


@pytest.mark.parametrize(
    ("trainer", "message"),
    [
        ({"max_steps": 5}, r"use train\.steps"),
        ({"precison": 32}, "did you mean 'precision'"),
        ({"precision": "bf16-true"}, "use bf16-mixed"),
        ({"gradient_clip_val": "high"}, "trainer: .*gradient_clip_val"),
        ({"callbacks": "EarlyStoping"}, "did you mean 'EarlyStopping'"),
        ({"callbacks": "EarlyStopping"}, "cannot create EarlyStopping.*monitor"),
        ({"callbacks": {"name": "EarlyStopping", "monitor": "val_loss"}}, "did you mean 'val/loss'"),
        ({"logger": "WandbLogger"}, r"wandb\.mode"),
    ],
)
def test_bad_trainer_setting_is_refused_before_any_work(trainer, message):
    with pytest.raises(LongpaintError, match=message):
        train(create_config(trainer=trainer), "run")
    assert not list(Path().iterdir())


def test_trainer_setting_applies_in_a_study():
    settings = {"steps": 2, "batch": 1, "frames": 5, "size": "32x32"}
    config = create_study_config({"trained": {"adapter": "train"}}, train=settings, trainer={"logger": "CSVLogger"})
    assert read_column(compare(config, "run") / "logs", "train/step") == [1, 2]
