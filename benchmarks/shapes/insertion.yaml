# Paint the object that the prompt names into a still or moving hole of an empty scene.
base: suite.yaml
references: [telea]
eval:
  world: {objects: 0, captions: absent}
  masks: [large, large-moving]
  metrics: [shapes]
  has_truth: false
