# Default `longpaint paint` against Telea, on whole clips.
objective: hole_psnr
variants:
  Telea: {method: telea}
  flow, then Telea: {method: flow}
  wan-nano alone: {}
  paint: {prefill: flow}
eval: {size: 432x240, masks: [interior, moving, border], metrics: [psnr, fill, lpips], lpips_every: 40, raw: false}
