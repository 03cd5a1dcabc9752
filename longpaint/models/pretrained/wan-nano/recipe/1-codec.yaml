# Stage 1 of 4: fit the codec, and save it with an untrained transformer.
dtype: bfloat16  # on a CPU without bfloat16 support, pass --dtype float32
train:
  target: codec
  architecture: wan-nano
  steps: 4000
  batch: 4
  lr: 3e-3
  frames: 9
  size: 128x80
  augment: true
  scenes: 0.35
  preload_gb: 3
  validation_clips: 0
