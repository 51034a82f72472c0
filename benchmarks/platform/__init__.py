"""Apps around the corpora's requests, and their traffic, which the other benchmarks share."""
