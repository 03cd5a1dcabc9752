# The co-denoising method as its authors' code runs it. docs/method.md lists the differences from paper.yaml.
base: released-sampling  # the packaged preset, longpaint/presets/released-sampling.yaml
adapter: train
train:
  conditioning: zeroed-latent
  rank: 16
  masks: [latent-interior, latent-border]
  steps: 2000
  batch: 1
  lr: 1e-4
  schedule: constant
  shift: 5
  frames: 81
  size: 416x240
  drop_first_latent: false
  validation_clips: 0
trainer: {gradient_clip_val: 0}
loss: {lambda: 0.9, space: velocity, weighting: bell}
eval: {masks: [interior, border]}
