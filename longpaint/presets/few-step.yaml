# For Wan with a step-distilled LoRA, such as LightX2V's. Give the LoRA with --loras.
# Distillation includes guidance, and trains at the four noise levels of this schedule: 1, 0.94, 0.83 and 0.63.
sampler: {solver: euler, steps: 4, shift: 5, guidance: 1}
