"""Train an adapter in your own Lightning Trainer, and save it for `longpaint paint --adapter`.

From the repository root: python examples/lightning_trainer.py --data CLIPS
"""

import argparse
from pathlib import Path

import lightning
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

import longpaint

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="A directory of videos. Without it, generated scenes are used.")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--size", default="224x128")
parser.add_argument("--out", type=Path, default=Path("runs/lightning"))
arguments = parser.parse_args()

config = longpaint.TrainConfig().updated(
    {"data": arguments.data, "train.steps": arguments.steps, "train.size": arguments.size}
)
checkpoint = ModelCheckpoint(monitor="val/loss")
trainer = lightning.Trainer(
    max_steps=arguments.steps,
    val_check_interval=max(1, arguments.steps // 4),
    check_val_every_n_epoch=None,
    logger=CSVLogger(arguments.out),
    log_every_n_steps=1,
    callbacks=[checkpoint, LearningRateMonitor()],
)
trainer.fit(longpaint.InpaintingModule(config), datamodule=longpaint.ClipDataModule(config))

best_module = longpaint.InpaintingModule.load_from_checkpoint(checkpoint.best_model_path)
best_module.save_adapter(arguments.out / "adapter.safetensors")
