# Stage 1 of 3: the WF-VAE, saved with an untrained ADiT.
dtype: bfloat16  # on a CPU without bfloat16 support, pass --dtype float32
train:
  target: codec
  architecture: tempco-nano
  steps: 2500
  batch: 4
  lr: 2e-3
  frames: 9
  size: 160x96
  augment: true
  scenes: 0.35
  preload_gb: 3
  validation_clips: 0
