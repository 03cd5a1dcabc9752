from lightning import Trainer
from safetensors.torch import load_file

from longpaint import ClipDataModule, InpaintingModule, TrainConfig

SMALL_SETTINGS = {
    "train": {"steps": 3, "batch": 1, "frames": 5, "size": "32x32", "validation_clips": 0},
    "wandb.mode": "disabled",
}
QUIET_TRAINER = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def create_config(**changes):
    return TrainConfig().updated(SMALL_SETTINGS).updated(changes)


def load_weights(run_directory):
    return load_file(run_directory / "adapter.safetensors")


def fit_with_trainer(config, ckpt_path=None, module_class=InpaintingModule, **arguments):
    """Train as a user would, and return the Trainer."""
    defaults = {"max_steps": config.train.steps, "enable_checkpointing": "callbacks" in arguments}
    trainer = Trainer(**QUIET_TRAINER | defaults | arguments)
    trainer.fit(module_class(config), datamodule=ClipDataModule(config), ckpt_path=ckpt_path)
    return trainer
