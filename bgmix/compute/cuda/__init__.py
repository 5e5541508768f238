"""NVIDIA GPUs as a `Device`. They run the same device functions as the CPU."""
