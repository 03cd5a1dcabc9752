# Table 5: small and large, still and moving masks. The report has a table for each.
base: setup.yaml
sampler: {steps: 8}
eval: {frames: 65, masks: [small, large, small-moving, large-moving]}
variants:
  Telea: {method: telea}
  TempCo: {}
  wan-nano: {model: wan-nano}
references: [flow]
