"""What the compilers made of a kernel: its launches, its machine code and its hardware counters."""
