"""The PyTorch engine, with CUDA graphs and Triton kernels on NVIDIA GPUs."""
