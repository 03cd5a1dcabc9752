# Table 1: the comparison. Other tools' results can be entered as methods.
base: setup.yaml
variants:
  Telea: {method: telea}
  TempCo, 4 steps: {sampler.steps: 4}
  TempCo, 8 steps: {sampler.steps: 8}
  wan-nano: {model: wan-nano}
references: [flow, codec]
