# The paper's study of window length, with an overlap of about a third of each window.
base: setup.yaml
sampler: {overlap: null}
variants:
  81 frames: {sampler.window: 81}
  30 frames: {sampler.window: 30}
  50 frames: {sampler.window: 50}
  100 frames: {sampler.window: 100}
