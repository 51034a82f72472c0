"""One module for each signal. All stream, in bounded memory."""
