# A sweep of λ, window and overlap that takes minutes on a laptop. Each λ trains one adapter.
trials: 12
prune: false  # so that the plots include every trial
confirm: 3
space:
  loss.lambda: [0.1, 0.5, 0.9]
  sampler.window: [9, 17, 25]
  sampler.overlap: [0, 4, 8]
variants:
  no adapter: {adapter: none}
sampler:
  steps: 4
  shift: 1
train:
  steps: 200
  size: 224x128
eval:
  clips: 4
  frames: 57
  size: 224x128
  masks: [interior, border]
  lpips_every: 28
  raw: false
