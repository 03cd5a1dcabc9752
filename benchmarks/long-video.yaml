# Quality, time and memory against length, up to two minutes at 24 frames a second.
grid:
  eval.frames: [96, 360, 1440, 2880]
eval: {clips: 2, size: 432x240, masks: [moving], lpips_every: 96, raw: false, videos: 1}
