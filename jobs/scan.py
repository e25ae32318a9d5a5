"""spark-submit jobs/scan.py, with the flags of `svspark scan`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["scan", *sys.argv[1:]]))
