# Table 4: parameters, FLOPs and time over 100 frames of 720p.
base: setup.yaml
objective: seconds
eval: {clips: 4, frames: 100, size: 1280x720, masks: [irregular-moving], metrics: [psnr, fill]}
variants:
  plain DiT, 8 steps: {model: runs/tempco-220m-ablation/plain/model, sampler: {steps: 8, windows: fixed, smoothing: none}}
  TempCo, 4 steps: {sampler.steps: 4}
  TempCo, 8 steps: {sampler.steps: 8}
