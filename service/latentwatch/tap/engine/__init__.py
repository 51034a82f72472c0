"""The only place that touches vLLM. `surface` lists every private name that the other modules here rely on."""
