# The paper's second stage.
base: train-2-coarse.yaml
model: runs/tempco-220m/coarse/model
train: {architecture: null, seed: 1, steps: 200000, batch: 1, accumulate: 16, size: 1280x720}
