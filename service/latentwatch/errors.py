"""The one exception that blames the input rather than the program."""


class InputError(Exception):
    """Bad input. The message is one plain sentence; the command line prints it and exits with status 2."""
