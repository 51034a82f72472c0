"""How soon a change in one app of several raises an alert, and how quiet healthy traffic stays."""
