# Table 2: the cumulative ablation. First run "make tempco-ablation SIZE=220m".
base: setup.yaml
sampler: {steps: 8, windows: fixed, smoothing: none}
variants:
  plain DiT: {model: runs/tempco-220m-ablation/plain/model}
  + hierarchical attention: {model: runs/tempco-220m-ablation/hierarchy/model}
  + motion guidance: {model: runs/tempco-220m-ablation/motion/model}
  + mask awareness: {model: runs/tempco-220m-ablation/full/model}
  + adaptive windows and smoothing: {model: runs/tempco-220m-ablation/full/model, sampler: {windows: adaptive, smoothing: iterative}}
