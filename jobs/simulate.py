"""spark-submit jobs/simulate.py, with the flags of `svspark simulate`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["simulate", *sys.argv[1:]]))
