# Paired object removal: each clip shows an object and has its mask, and eval.truth has the same scene without it.
base: suite.yaml
eval: {masks: [own], truth: removal/truth, metrics: [psnr, ssim, fill, lpips, warp, dino]}
