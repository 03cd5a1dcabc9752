"""The models that longpaint pretrains, and the shipped weights."""
