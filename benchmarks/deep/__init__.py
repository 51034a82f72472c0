"""What the deep signals see on a small real model, and what they cost."""
