"""Times Kinhash, as separate processes over gRPC and TLS, beside pooled plaintext tools. It needs Linux.

python -m benchmarks.speed [PART ...] [--records N ...]
"""

import argparse
import sys

from benchmarks.speed import filling, pages, searching, shapes


def main() -> int:
    """Exits with 1 if a target is missed."""
    parts = {
        "private": lambda: searching.flat("private"),
        "exact": lambda: searching.flat("exact"),
        "searches": lambda: searching.searches(tuple(options.records)),
        "tables": filling.tables,
        "newcomers": filling.newcomers,
        "pages": pages.answers,
        "levels": filling.levels,
        "ratings": filling.ratings,
        "wide": shapes.wide,
        "sites": shapes.sites,
        "link": shapes.link,
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument(
        "--records",
        type=int,
        nargs="+",
        default=[10**5, 10**6, 10**7],
        help="sizes for searches, tenfold apart",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(parts)}")
    missed = 0
    for part in options.parts or parts:
        for figure in parts[part]():
            print(f"{part:<10}{figure}", flush=True)
            missed += figure.missed
    print(f"Targets missed: {missed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
