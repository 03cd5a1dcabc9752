# Solvers at an equal number of evaluations.
sampler: {evaluations: 8, shift: 1}
variants:
  euler: {sampler.solver: euler}
  heun: {sampler.solver: heun}
  multistep: {sampler.solver: multistep}
eval: {clips: 4, frames: 57, size: 224x128, masks: [interior], lpips_every: 28}
