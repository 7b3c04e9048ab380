"""Is it faster? The ring of buffers, the timers, the order and the statistics."""
