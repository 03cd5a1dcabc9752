# How the masked video reaches the model, after equally short training.
base: setup.yaml
adapter: train
train: {steps: 150}
variants:
  masked-latent: {train.conditioning: masked-latent, sampler.start: 0.7}
  in-place: {train.conditioning: in-place}
  concat: {train.conditioning: concat}
  residual: {train.conditioning: residual}
  no adapter: {adapter: none}
eval: {frames: 25}
