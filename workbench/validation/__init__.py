"""Is it right? Every element against FP64, and the checks that a shortcut cannot pass."""
