# One model of table-2.yaml. "make tempco-ablation" trains the four on the same batches, from tempco-nano's codec.
base: ../../longpaint/models/pretrained/tempco-nano/recipe/2-coarse.yaml
model: tempco-nano
train: {steps: 1000}
