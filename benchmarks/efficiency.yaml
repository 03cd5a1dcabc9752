# Quality against evaluations, FLOPs, time and memory.
grid:
  sampler.steps: [4, 1, 2, 8, 16]
references: [telea, flow]
eval: {size: 432x240, frames: 81, masks: [interior], lpips_every: 20, raw: false}
