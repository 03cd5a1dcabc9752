# The model with and without its adapter, and the references, on the three basic kinds of mask.
variants:
  no adapter: {adapter: none}
  default adapter: {adapter: default}
sampler: {steps: 4, shift: 1}
references: [grey, telea, flow, codec]
eval: {clips: 4, frames: 41, size: 224x128, masks: [interior, moving, border], lpips_every: 20, raw: false}
