# The conditioning of conditioning.py against the built-in concat, after equally short training.
# From the repository root: longpaint compare examples/conditioning.yaml --data CLIPS
adapter: train
train: {steps: 60, size: 128x80}
eval: {clips: 4, frames: 25, size: 224x128, masks: [interior], metrics: [psnr, fill]}
variants:
  concat: {train.conditioning: concat}
  soft mask: {train.conditioning: examples/conditioning.py:SoftMaskConcat}
