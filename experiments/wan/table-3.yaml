# Table 3: the longest video that fits at 1600x800. Running out of memory is recorded as a result.
# Memory depends on neither the step count nor the content, so this takes one step on a generated scene.
base: setup.yaml
adapter: none
size: 1600x800
objective: peak_gb
sampler: {steps: 1, solver: euler}
eval: {clips: 1, size: 1600x800, masks: [interior], videos: 0}
variants:
  windows, 81 frames: {eval.frames: 81}
  windows, 245 frames: {eval.frames: 245}
  windows, 485 frames: {eval.frames: 485}
  windows, 965 frames: {eval.frames: 965}
  whole, 245 frames: {eval.frames: 245, sampler.window: 4093}
  whole, 485 frames: {eval.frames: 485, sampler.window: 4093}
  whole, 965 frames: {eval.frames: 965, sampler.window: 4093}
  VACE whole, 81 frames: {eval.frames: 81, sampler.window: 4093, model: Wan-AI/Wan2.1-VACE-14B-diffusers}
  VACE whole, 245 frames: {eval.frames: 245, sampler.window: 4093, model: Wan-AI/Wan2.1-VACE-14B-diffusers}
