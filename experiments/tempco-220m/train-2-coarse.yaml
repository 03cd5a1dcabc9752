# The paper's first stage. Its batch of 16 is train.batch x train.accumulate x the number of GPUs.
model: runs/tempco-220m/codec/model
dtype: bfloat16
train:
  target: base
  architecture: tempco-220m
  steps: 500000
  batch: 2
  accumulate: 8
  lr: 1e-5
  schedule: constant
  shift: 1
  frames: 65
  size: 432x240
  masks: [irregular, irregular-moving]
  workers: 4
  save_every: 1000
  validate_every: 10000
loss: {space: latent, lambda: 0.5, time_weight: 5}
