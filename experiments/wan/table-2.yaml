# Table 2: the weight of the hole in the loss. The report separates inpainting and outpainting.
base: setup.yaml
variants:
  λ = 0.9: {loss.lambda: 0.9}
  λ = 0.1: {loss.lambda: 0.1}
  λ = 0.5: {loss.lambda: 0.5}
  λ = 1.0: {loss.lambda: 1.0}
