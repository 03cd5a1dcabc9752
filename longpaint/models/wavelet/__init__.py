"""The WF-VAE codec of the models that longpaint pretrains."""
