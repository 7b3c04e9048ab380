"""A tolerance from the reference alone: record its operators, replay them in FP64, and shake each result."""
