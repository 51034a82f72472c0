"""How soon faults in whole answers are found, and how quiet healthy answers stay."""
