# Window sizes, overlaps, blends, joins and smoothing.
base: setup.yaml
sampler: {overlap: 8}
ablate:
  sampler.blend: [uniform, cosine]
  sampler.window: [13, 25]
  sampler.overlap: [0, 4]
  sampler.windows: [adaptive]
  sampler.smoothing: [iterative]
  sampler.join: [independent]
