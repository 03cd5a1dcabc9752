# TempCo-Painter's evaluation. For VFID, add vfid to eval.metrics and I3D to eval.weights.
model: runs/tempco-220m/fine/model
objective: psnr
eval: {size: 432x240, masks: [irregular, irregular-moving], metrics: [psnr, ssim, ssim65, fill, warp]}
