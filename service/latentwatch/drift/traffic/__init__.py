"""The kinds `traffic` and `mix`."""
