# The usual outpainting protocol on DAVIS or YouTube-VOS: 25% and 66% of the width, at 256x256.
base: suite.yaml
objective: psnr
eval: {masks: [sides-25, sides-66], size: 256x256, fit: stretch}
quoted:
  - {method: M3DDM, data: DAVIS, PSNR: "20.26", SSIM: "0.7082", LPIPS: "0.2026", source: "arXiv:2403.13745, Table 1"}
  - {method: MOTIA, data: DAVIS, PSNR: "20.36", SSIM: "0.7578", LPIPS: "0.1595", source: "arXiv:2403.13745, Table 1"}
  - {method: M3DDM, data: YouTube-VOS, PSNR: "20.20", SSIM: "0.7312", LPIPS: "0.1854", source: "arXiv:2403.13745, Table 1"}
  - {method: MOTIA, data: YouTube-VOS, PSNR: "20.25", SSIM: "0.7636", LPIPS: "0.1727", source: "arXiv:2403.13745, Table 1"}
