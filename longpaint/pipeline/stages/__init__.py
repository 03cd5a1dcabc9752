"""One module per stage: analyze, prefill, encode, denoise, decode and composite."""
