"""spark-submit jobs/power.py, with the flags of `svspark power`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["power", *sys.argv[1:]]))
