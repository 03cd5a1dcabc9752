# Each plugin of samplers.py against the default sampler, at an equal number of evaluations per window.
# From the repository root: longpaint compare examples/samplers.yaml --data CLIPS
sampler: {evaluations: 4, window: 17, overlap: 8}
eval: {clips: 4, frames: 41, size: 224x128, masks: [interior], metrics: [psnr, fill], converged: 0}
variants:
  default: {}
  solver: {sampler.solver: examples/samplers.py:TwoStageSolver}
  blend: {sampler.blend: {name: examples/samplers.py:KaiserBlend, beta: 8}}
  windows: {sampler.windows: examples/samplers.py:DenseStartWindows}
  join: {sampler.join: examples/samplers.py:NearestWindowJoin}
  noise: {sampler.noise: examples/samplers.py:CorrelatedNoise}
  smoothing: {sampler.smoothing: examples/samplers.py:SplitSmoothing}
  focus: {sampler.focus: examples/samplers.py:RowFocus}
