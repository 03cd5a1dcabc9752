# tempco-nano alone at its defaults against Telea, on whole clips.
objective: hole_psnr
variants:
  Telea: {method: telea}
  tempco-nano: {model: tempco-nano}
eval: {size: 432x240, masks: [interior, moving], metrics: [psnr, fill, lpips], lpips_every: 80, raw: false}
