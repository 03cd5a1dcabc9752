# DAVIS under ProPainter's protocol. Its published figures need its masks: give them as --eval.mask_folder,
# and its list of videos as --eval.names. For VFID, add vfid to eval.metrics and I3D to eval.weights.
base: suite.yaml
objective: psnr
eval: {masks: [own], size: 432x240, fit: stretch, dilate: 4, average: frames, metrics: [psnr, ssim65, fill, warp]}
quoted:
  - {method: ProPainter, PSNR: "34.47", SSIM (65 px): "0.9776", VFID: "0.098", source: "Zhou et al., 2023, arXiv:2309.03897"}
