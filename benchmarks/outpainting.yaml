# The co-denoising paper's outpainting: a border around the central 50-80% of each side.
base: suite.yaml
eval: {masks: [border], frames: 200}
