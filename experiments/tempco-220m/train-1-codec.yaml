# The WF-VAE. The paper gives no recipe for it, so these values are a starting point.
dtype: bfloat16
train:
  target: codec
  architecture: tempco-220m
  steps: 200000
  batch: 4
  lr: 1e-4
  frames: 25
  size: 256x256
  workers: 4
  save_every: 1000
  validation_clips: 0
