# YouTube-VOS under ProPainter's protocol. Its published figures need its masks: give them as --eval.mask_folder,
# and its list of videos as --eval.names. For VFID, add vfid to eval.metrics and I3D to eval.weights.
base: davis.yaml
quoted:
  - {method: ProPainter, PSNR: "34.43", SSIM (65 px): "0.9735", VFID: "0.042", source: "Zhou et al., 2023, arXiv:2309.03897"}
