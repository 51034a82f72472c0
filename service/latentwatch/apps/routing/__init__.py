"""Gives live requests their app and version. Unlike the rest of `apps`, it reads the baseline."""
