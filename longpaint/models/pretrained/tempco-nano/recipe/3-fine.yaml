# Stage 3 of 3: continue with larger frames.
base: 2-coarse.yaml
model: runs/tempco-nano/coarse/model
train:
  architecture: null
  seed: 1
  steps: 900
  batch: 3
  lr: 6e-4
  frames: [13, 17, 25]
  size: 288x160
