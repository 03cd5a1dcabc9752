# The paper's model, training and clip lengths. It gives no step count or overlap, so those are ours.
base: ../paper.yaml
model: Wan-AI/Wan2.1-T2V-14B-Diffusers
train: {steps: 2000, lr: 1e-4, schedule: constant, frames: 81, size: 416x240, resample: true}
sampler: {steps: 25, window: 81, overlap: 24}
eval: {frames: 200, size: 416x240}
