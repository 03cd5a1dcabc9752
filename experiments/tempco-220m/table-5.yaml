# Table 5: small and large, still and moving masks. The report has a table for each.
base: setup.yaml
sampler: {steps: 8}
eval: {masks: [small, large, small-moving, large-moving]}
variants:
  plain DiT: {model: runs/tempco-220m-ablation/plain/model, sampler: {windows: fixed, smoothing: none}}
  TempCo: {}
references: [flow]
