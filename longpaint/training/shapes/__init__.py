"""The recipe that pretrains wan-shapes: `python -m longpaint.training.shapes DIRECTORY`."""
