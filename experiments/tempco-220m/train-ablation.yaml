# One model of table-2.yaml: the first stage alone. "make tempco-ablation SIZE=220m" trains the four.
base: train-2-coarse.yaml
