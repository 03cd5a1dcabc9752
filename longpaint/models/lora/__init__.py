"""Adapters and other LoRAs: their files, and attaching them with peft."""
