# Does a temporal loss term reduce flicker, and does the width of the training masks matter?
# From the repository root: longpaint compare examples/my_idea.yaml --data CLIPS
adapter: train  # each variant trains its own adapter
loss:
  terms:
    temporal: {name: examples/my_idea.py:TemporalLoss, weight: 0}  # off in the baseline
train:
  masks: [interior, {name: examples/my_idea.py:Stripes, width: 0.25}]
  steps: 60
  size: 128x80
eval:
  masks: [interior]
  metrics: [psnr, fill, examples/my_idea.py:TemporalError]
  frames: 25
  size: 224x128
objective: temporal_error
ablate:
  loss.terms.temporal.weight: [4]
  train.masks.Stripes.width: [0.5]
