# Table 2 on the small model.
base: [../wan/table-2.yaml, setup.yaml]
