"""NVIDIA GPUs as a target, through NVPTX. Start at `target.py`, then `launch.py`."""
