# The co-denoising paper's method, for any model. The tables build on this file. See also released.yaml.
adapter: train
prefill: none
edges: paste
train: {conditioning: masked-latent, rank: 16, masks: [interior, border]}
loss: {lambda: 0.9, space: pixel}
sampler: {solver: heun-paper, join: state, blend: hamming}
eval: {masks: [interior, border]}
