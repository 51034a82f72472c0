"""Observations as bytes: on the way to the monitor, and in recordings."""

WIRE_VERSION = 1
MAX_MESSAGE_BYTES = 16 * 2**20
MAX_BATCH = 1024  # observations in one message
