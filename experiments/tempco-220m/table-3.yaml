# Table 3: 1080p videos of a minute, with each way of joining windows.
base: [../tempco-nano/table-3.yaml, setup.yaml]
eval: {clips: 10, size: 1920x1080, masks: [large-moving]}
