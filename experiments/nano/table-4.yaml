# Table 4 on the small model, with rows at equal evaluations.
base: setup.yaml
variants:
  euler: {sampler.solver: euler}
  heun-paper: {}
  euler, twice the steps: {sampler.solver: euler, sampler.steps: 8}
  heun: {sampler.solver: heun, sampler.join: velocity}
  multistep, twice the steps: {sampler.solver: multistep, sampler.join: velocity, sampler.steps: 8}
