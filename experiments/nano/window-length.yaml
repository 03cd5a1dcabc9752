# The study of window length, scaled to the small model's windows.
base: setup.yaml
sampler: {overlap: null}
eval: {frames: 81}
variants:
  25 frames: {sampler.window: 25}
  9 frames: {sampler.window: 9}
  17 frames: {sampler.window: 17}
  33 frames: {sampler.window: 33}
