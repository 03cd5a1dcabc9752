# Table 4: the paper's two-stage solver. The last three rows add a comparison at equal evaluations.
base: setup.yaml
variants:
  euler: {sampler.solver: euler}
  heun-paper: {}
  euler, twice the steps: {sampler.solver: euler, sampler.steps: 50}
  heun: {sampler.solver: heun, sampler.join: velocity}
  multistep, twice the steps: {sampler.solver: multistep, sampler.join: velocity, sampler.steps: 50}
