"""The command line, as ``python -m sklearn_phonotactic``."""

from ._cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
