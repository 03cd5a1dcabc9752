# One object, no prompt. 32 frames are entirely hidden, which is longer than a window.
base: suite.yaml
objective: color_recall
sampler: {window: 17}
eval:
  world: {objects: 1, captions: none}
  masks: [occlusion]
