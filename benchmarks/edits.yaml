# Add or replace an object. Each clip has NAME.mask.png (or a video or directory) and NAME.edit.txt beside it.
# It needs a model that reads text.
model: Wan-AI/Wan2.1-VACE-1.3B-diffusers
variants:
  model: {}
references: [grey, telea]
objective: clip_score
eval: {masks: [own], has_truth: false, metrics: [psnr, ssim, fill, lpips, warp, clip]}
