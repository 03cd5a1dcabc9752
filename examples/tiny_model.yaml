# A sweep of one argument of the model in tiny_model.py, and of the window.
# From the repository root: longpaint sweep examples/tiny_model.yaml --data CLIPS
model: examples/tiny_model.py:TinyModel
train: {steps: 60, size: 96x64}
eval: {clips: 4, frames: 17, size: 96x64, masks: [moving], metrics: [psnr, fill]}
objective: hole_psnr
search: grid
confirm: 0
space:
  model.width: [16, 32]
  sampler.window: [5, 9]
