"""Small tools that know nothing of drift."""
