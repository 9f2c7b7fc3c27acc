"""The program, in a process of its own. It answers Ctrl-C before it imports anything slow."""

import gc
import sys


def main() -> None:
    # Collecting while pandas and matplotlib load, and again at exit, is a tenth of a short run.
    gc.set_threshold(100_000)
    try:
        from membench.stopping import interrupted_by_stops, outlive_readers

        with interrupted_by_stops():
            outlive_readers()
            from membench.cli import exit_status

            status = exit_status(sys.argv[1:])
    except KeyboardInterrupt:
        print("membench: interrupted", file=sys.stderr)
        status = 130
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
