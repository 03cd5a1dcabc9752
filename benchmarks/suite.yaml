# Settings that all suites share. Add your own methods under variants, and clips with --data.
variants:
  model: {}
references: [grey, telea, flow, codec]
eval:
  size: 432x240
  metrics: [psnr, ssim, fill, lpips, warp]
