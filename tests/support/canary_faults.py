"""What puts a corrupt prefix cache into a real vLLM."""

import os
from pathlib import Path


def with_cache_fault(switch):
    """Gives vLLM's environment. Its cache hits are corrupt while the file `switch` exists."""
    path = [str(Path(__file__).with_name("cache_fault")), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path), "CACHE_FAULT": str(switch)}
