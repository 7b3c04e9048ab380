"""RMSNorm, its residual form, and their gradients."""
