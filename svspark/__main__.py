import sys

from svspark.cli import main

sys.exit(main())
