"""The one exception that blames the input rather than the program."""


class InputError(Exception):
    """Bad input. The message is one plain sentence; the command line prints it and exits with status 2."""


def cause_of(error: Exception) -> str:
    """A library's message, cut to fit into one sentence."""
    return str(error).strip().partition("\n")[0].rstrip(".")
