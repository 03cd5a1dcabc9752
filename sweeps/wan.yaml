# λ, window and overlap on Wan 1.3B, searching the Pareto front of quality and time, within a day of GPU time.
model: Wan-AI/Wan2.1-T2V-1.3B-Diffusers
hours: 24
pareto: seconds
space:
  loss.lambda: [0.5, 0.9, 1.0]
  sampler.window: [33, 49, 65, 81]
  sampler.overlap: {low: 0, high: 32}
sampler: {steps: 20}
eval: {frames: 200, size: 416x240}
