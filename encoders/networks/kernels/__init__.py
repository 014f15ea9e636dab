"""Triton kernels for training on CUDA. Only the modules below import Triton, and only once they are used."""
