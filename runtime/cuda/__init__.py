"""NVIDIA GPUs, through the driver alone. Nothing here is imported until a program asks for one."""
