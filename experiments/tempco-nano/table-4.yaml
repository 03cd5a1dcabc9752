# Table 4: parameters, FLOPs and time over 100 frames.
base: setup.yaml
objective: seconds
eval: {clips: 4, frames: 100, masks: [irregular-moving], metrics: [psnr, fill]}
variants:
  TempCo, 4 steps: {sampler.steps: 4}
  TempCo, 8 steps: {sampler.steps: 8}
  wan-nano: {model: wan-nano}
references: [flow]
