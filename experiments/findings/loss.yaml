# λ, and pixel against latent loss. The first row is the co-denoising paper's choice.
base: setup.yaml
adapter: train
train: {steps: 150, conditioning: masked-latent}
sampler: {start: 0.7}
ablate:
  loss.lambda: [0.1, 0.5, 1.0]
  loss.space: [latent]
eval: {frames: 25, training_seeds: 3}
