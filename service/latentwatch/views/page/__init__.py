"""The page of models, apps and incidents, which the monitor serves and `replay --html` writes."""
