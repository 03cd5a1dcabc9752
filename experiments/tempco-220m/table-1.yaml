# Table 1: the comparison. The plain DiT replaces DiTPainter; enter ProPainter's results as a method.
base: setup.yaml
variants:
  plain DiT, 4 steps: {model: runs/tempco-220m-ablation/plain/model, sampler: {steps: 4, windows: fixed, smoothing: none}}
  plain DiT, 8 steps: {model: runs/tempco-220m-ablation/plain/model, sampler: {steps: 8, windows: fixed, smoothing: none}}
  TempCo, 4 steps: {sampler.steps: 4}
  TempCo, 8 steps: {sampler.steps: 8}
references: [telea, flow, codec]
quoted:
  - {method: "TempCo-Painter, 4 steps", PSNR: "34.92", SSIM: "0.9846", VFID: "0.054", source: "TempCo-Painter, Table 1"}
