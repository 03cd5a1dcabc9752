# The co-denoising paper's inpainting: one to four still rectangles.
base: suite.yaml
eval: {masks: [interior], frames: 200}
