# TempCo-Painter's evaluation, at a size that a laptop runs in minutes.
model: tempco-nano
objective: hole_psnr
eval: {size: 432x240, masks: [irregular, irregular-moving], lpips_every: 40, raw: false}
