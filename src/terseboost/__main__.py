"""The entry point of the `terseboost` command."""

import sys


def main() -> None:
    try:
        from ._cli import app  # imported here, so that Ctrl-C during imports is caught too

        app.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
