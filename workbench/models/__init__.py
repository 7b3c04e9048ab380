"""The kernels inside a Hugging Face model: its activations, its rollout and its training step."""
