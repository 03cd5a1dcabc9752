version: 1
model: model
adapter: train
loras: {}
components: null
device: cpu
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
  window: 9
  overlap: 4
  blend: hamming
  join: velocity
  noise: independent
  smoothing: none
  focus: everywhere
data: clips
train:
  target: adapter
  architecture: null
  without: []
  conditioning: concat
  mix: {}
  rank: 1
  init: none
  steps: 5
  batch: 1
  accumulate: 1
  strategy: ddp
  lr: 0.03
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
  save_every: 3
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
  size: null
  fit: crop
  masks:
  - moving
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
  loss.lambda:
  - 0.1
  - 0.9
search: grid
trials: null
hours: null
pareto: null
limits: {}
prune: true
halving: false
finalists: null
confirm: 0
storage: null
