"""spark-submit jobs/import.py, with the flags of `svspark import`."""

import sys

from svspark.cli import main

if __name__ == "__main__":
    sys.exit(main(["import", *sys.argv[1:]]))
