# Stage 4 of 4: the default adapter, at the working size. It starts from the input weights that stage 3 trained.
base: 3-residual.yaml
model: runs/wan-nano/residual/model
train:
  target: adapter
  init: default
  mix: {}
  optimiser: adamw
  seed: 2
  steps: 300
  lr: 1e-3
  batch: 2
  frames: [13, 17, 25]
  size: 384x224
