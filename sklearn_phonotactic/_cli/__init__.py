"""The command line. Only the commands import NumPy, so that ``--help`` is fast."""
