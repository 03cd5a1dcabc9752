# Table 3 on the small model: time and memory against length, with and without windows.
base: setup.yaml
adapter: none
objective: seconds
sampler: {steps: 1, solver: euler}
eval: {clips: 1, masks: [interior], videos: 0}
variants:
  windows, 81 frames: {eval.frames: 81}
  windows, 245 frames: {eval.frames: 245}
  windows, 965 frames: {eval.frames: 965}
  whole, 81 frames: {eval.frames: 81, sampler.window: 4093}
  whole, 245 frames: {eval.frames: 245, sampler.window: 4093}
  whole, 965 frames: {eval.frames: 965, sampler.window: 4093}
