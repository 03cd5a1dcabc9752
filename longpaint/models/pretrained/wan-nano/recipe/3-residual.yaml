# Stage 3 of 4: continue with larger frames, under the conditioning of the default adapter.
base: 2-base.yaml
model: runs/wan-nano/base/model
train:
  conditioning: residual
  seed: 1
  steps: 2600
  lr: 1.5e-3
  batch: 3
  frames: [9, 13, 13, 17, 25]
  size: 288x160
