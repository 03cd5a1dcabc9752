# The released method, and one variant for each way in which setup.yaml differs from it. It trains nine adapters.
base: ../released.yaml
model: Wan-AI/Wan2.1-T2V-14B-Diffusers
eval: {frames: 200, size: 416x240, converged: 0}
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
  half the steps: {sampler.steps: 25}
  smaller overlap: {sampler.window: 81, sampler.overlap: 24}
  gray padding: {padding: grey}
  scene cuts: {cuts: true}
  Wan's negative prompt: {negative_prompt: null}
