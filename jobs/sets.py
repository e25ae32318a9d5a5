"""spark-submit jobs/sets.py, with the flags of `svspark sets`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["sets", *sys.argv[1:]]))
