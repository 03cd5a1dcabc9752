# Table 1 on the small model, which has no VACE or Fun. It compares the other conditionings instead.
base: setup.yaml
objective: lpips
variants:
  no adapter: {adapter: none}
  co-denoising: {}
  co-denoising, in-place: {train.conditioning: in-place}
  co-denoising, concat: {train.conditioning: concat}
