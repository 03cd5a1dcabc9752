# The ablation of the released method on the small model, with shorter training, clips and windows.
base: ../released.yaml
model: wan-nano
negative_prompt: null  # wan-nano reads no text
train: {steps: 200, batch: 2, lr: 3e-3, frames: 13, size: 224x128}
sampler: {steps: 4, window: 21, overlap: 16}
eval: {frames: 57, size: 224x128, converged: 0}
variants:
  released: {}
  pixel loss: {loss.space: pixel}
  no timestep weighting: {loss.weighting: none}
  gray holes: {train.conditioning: masked-latent}
  paper's masks: {train.masks: [interior, border]}
  training shift 3: {train.shift: 3}
  first latent dropped: {train.drop_first_latent: true}
  resampled clips: {train.resample: true}
  gradient clipping: {trainer.gradient_clip_val: 1}
  adapter scale 1: {adapter_scale: 1}
  start at σ = 0.7: {sampler.strength: null, sampler.start: 0.7}
  heun-paper: {sampler.solver: heun-paper}
  half the steps: {sampler.steps: 2}
  smaller overlap: {sampler.window: 25, sampler.overlap: 8}
  gray padding: {padding: grey}
  scene cuts: {cuts: true}
