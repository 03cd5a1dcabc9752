# The paper's method at a size that a laptop runs in minutes.
base: ../paper.yaml
model: wan-nano
train: {steps: 200, lr: 3e-3, schedule: decay, frames: 13, size: 224x128, resample: false}
sampler: {steps: 4, shift: 1, window: 17, overlap: 4}
eval: {frames: 57, size: 224x128}
