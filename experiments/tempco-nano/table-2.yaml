# Table 2: the cumulative ablation. First run "make tempco-ablation".
base: setup.yaml
size: 192x112
eval: {frames: 57, size: 192x112, lpips_every: 28}
sampler: {steps: 8, windows: fixed, smoothing: none}
variants:
  plain DiT: {model: runs/tempco-nano-ablation/plain/model}
  + hierarchical attention: {model: runs/tempco-nano-ablation/hierarchy/model}
  + motion guidance: {model: runs/tempco-nano-ablation/motion/model}
  + mask awareness: {model: runs/tempco-nano-ablation/full/model}
  + adaptive windows and smoothing: {model: runs/tempco-nano-ablation/full/model, sampler: {windows: adaptive, smoothing: iterative}}
