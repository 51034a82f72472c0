"""The papers' methods: the offline profile, the deep signals, and their training."""
