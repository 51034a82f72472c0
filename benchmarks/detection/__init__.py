"""How fast drift is found and how rarely the monitor cries wolf, beside its peers."""
