# The prefill and the method of static_camera.py, against the model alone and Telea.
# From the repository root: longpaint benchmark examples/static_camera.yaml --data CLIPS
eval: {clips: 4, frames: 25, size: 224x128, masks: [moving], metrics: [psnr, fill]}
variants:
  model alone: {}
  last seen: {prefill: examples/static_camera.py:LastSeenPrefill}
  mean background: {method: examples/static_camera.py:MeanBackground}
references: [telea]
