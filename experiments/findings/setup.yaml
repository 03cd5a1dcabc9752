# Settings shared by the experiments of docs/findings.md: wan-nano without prefill, on three or more windows of small frames.
sampler: {solver: euler, steps: 4, shift: 1, window: 17, overlap: 4}
eval: {frames: 49, size: 224x128, masks: [interior], metrics: [psnr, fill, lpips], lpips_every: 25, raw: false, videos: 1}
