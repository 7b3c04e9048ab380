"""LayerNorm as an op: its shapes, fixtures and proven bounds."""
