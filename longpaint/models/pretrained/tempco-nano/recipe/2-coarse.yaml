# Stage 2 of 3: the ADiT from scratch, on small frames.
model: runs/tempco-nano/codec/model
dtype: bfloat16
train:
  target: base
  architecture: tempco-nano
  optimiser: muon
  steps: 5000
  batch: 4
  lr: 2e-3
  frames: [9, 13, 13, 17, 25]
  size: 192x112
  masks: [irregular, irregular-moving, interior, moving, border]
  augment: true
  scenes: 0.35
  preload_gb: 3
  validation_clips: 0
loss: {space: latent, lambda: 0.75, time_weight: 3}
