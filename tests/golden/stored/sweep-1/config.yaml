version: 1
model: wan-nano
adapter: train
loras: {}
components: null
device: auto
dtype: auto
offload: false
prompt: ''
prompts: {}
negative_prompt: ''
seed: 0
size: 432x240
tile: 432x240
cuts: true
prefill: none
padding: grey
edges: match
fast: false
sampler:
  solver: euler
  steps: 2
  evaluations: null
  shift: 0.4
  start: null
  guidance: 1.0
  guidance_until: 0.0
  windows: fixed
  window: 25
  overlap: null
  blend: hamming
  join: velocity
  noise: independent
  smoothing: none
  focus: everywhere
data: null
train:
  target: adapter
  architecture: null
  without: []
  conditioning: in-place
  mix: {}
  rank: 1
  init: none
  steps: 2
  batch: 2
  accumulate: 1
  strategy: ddp
  lr: 0.003
  optimiser: adamw
  schedule: decay
  shift: 3.0
  frames:
  - 5
  size: 32x32
  masks:
  - interior
  - border
  - moving
  resample: false
  augment: false
  scenes: 0.0
  seed: 0
  checkpointing: false
  recomputed: 1.0
  workers: 0
  preload_gb: 2.0
  save_every: 100
  validate_every: 500
  validation_clips: 2
loss:
  lambda: 0.9
  space: pixel
  normalise: frame
  tiles: 1
  time_weight: 1.0
wandb:
  mode: disabled
  project: longpaint
  entity: null
method: model
eval:
  metrics:
  - psnr
  - fill
  lpips_every: 1
  weights: {}
  raw: true
  has_truth: true
  data: null
  names: null
  clips: 2
  frames: 13
  size: 96x64
  fit: crop
  masks:
  - small
  mask_folder: null
  dilate: 0
  average: clips
  seeds: 1
  training_seeds: 1
  converged: null
  videos: 0
variants: {}
grid: {}
ablate: {}
references: []
quoted: []
objective: fill_score
workers: 1
cache:
  dir: null
  gb: 20.0
space:
  sampler.window:
  - 5
  - 9
  - 13
  sampler.focus:
  - near
search: tpe
trials: 2
hours: null
pareto: null
limits: {}
prune: true
halving: false
finalists: null
confirm: 0
storage: null
