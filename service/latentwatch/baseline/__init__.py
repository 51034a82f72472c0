"""The baseline fingerprint: what it holds, how it is learned, and its file."""
