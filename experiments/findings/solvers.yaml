# Solvers at eight evaluations a window, and Euler at fewer.
base: setup.yaml
sampler: {evaluations: 8}
ablate:
  sampler.solver: [heun-paper, heun, midpoint, multistep, unipc]
  sampler.evaluations: [1, 2, 4]
eval: {frames: 17, converged: 48}
