"""The LightningModules, their losses and their DataModule."""
