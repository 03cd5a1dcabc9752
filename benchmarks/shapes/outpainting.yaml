# One captioned object leaves and re-enters the known part of the frame.
base: suite.yaml
objective: trajectory_error
eval:
  world: {objects: 1}
  masks: [border, sides-66]
