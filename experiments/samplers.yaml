# Every sampler choice, one at a time, at an equal number of evaluations per window.
sampler: {evaluations: 8, shift: 1, window: 17, overlap: 8}
ablate:
  sampler.solver: [euler, heun, heun-paper, midpoint, multistep, unipc]
  sampler.blend: [uniform, cosine, ramp, gaussian]
  sampler.windows: [shifting, adaptive]
  sampler.join: [independent, sequential]
  sampler.noise: [freenoise]
eval: {frames: 57, size: 224x128, masks: [interior], converged: 0}
