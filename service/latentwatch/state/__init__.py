"""The state folder: its files, its lock and its lease."""
