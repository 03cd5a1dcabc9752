# The demo's adapters and values of λ, on enough scenes to detect a difference.
variants:
  no adapter: {adapter: none}
  λ = 0.1: {adapter: train, loss.lambda: 0.1}
  λ = 0.9: {adapter: train, loss.lambda: 0.9}
sampler: {steps: 4, shift: 1, window: 17, overlap: 4}
eval: {clips: 10, frames: 41, size: 224x128, masks: [interior, border], metrics: [psnr, fill], videos: 0}
