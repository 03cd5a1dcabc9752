# Settings that the suites of the shapes world share. Add your own methods under variants.
model: runs/wan-shapes
objective: prompt_accuracy
variants:
  default adapter: {}
  no adapter: {adapter: none}
references: [telea, codec]
eval:
  world: {name: shapes}
  clips: 16
  frames: 65
  metrics: [psnr, shapes]
