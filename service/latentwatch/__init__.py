"""A drift monitor for production LLMs that reads the model's own hidden states."""

__version__ = "0.1.0"
__all__ = ["__version__"]
