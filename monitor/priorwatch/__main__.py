"""``python -m priorwatch``."""

import sys

from priorwatch.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
