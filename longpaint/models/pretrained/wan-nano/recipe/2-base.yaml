# Stage 2 of 4: pretrain the transformer. It trains on a mix of conditionings, so that it supports adapters of each.
model: runs/wan-nano/codec/model
dtype: bfloat16
train:
  target: base
  conditioning: concat
  mix: {in-place: 0.1, masked-latent: 0.06, none: 0.06}
  optimiser: muon
  steps: 6500
  batch: 4
  lr: 2e-3
  frames: [9, 9, 13, 13, 13, 17, 25]
  size: 224x128
  masks: [interior, interior, border, border, moving, moving, large, large-moving, irregular, irregular-moving]
  augment: true
  scenes: 0.35
  preload_gb: 3
  validation_clips: 0
loss: {space: latent, lambda: 0.8}
