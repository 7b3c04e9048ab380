"""Who computes it: the registry, the builds, the emulators, the peers and users' files."""
