# Table 3: long videos, with each way of joining windows. Give clips of a minute or more.
base: setup.yaml
sampler: {steps: 8}
eval: {clips: 2, frames: 1440, masks: [large-moving], lpips_every: 240}
variants:
  fixed windows: {sampler: {windows: fixed, smoothing: none}}
  chunks: {sampler: {windows: fixed, smoothing: none, join: independent}}
  sequential: {sampler: {windows: fixed, smoothing: none, join: sequential}}
  adaptive windows: {sampler: {smoothing: none}}
  adaptive windows and smoothing: {}
