"""Several monitors at once: a standby pair, and sidecars that share a folder."""
