"""`python -m byop_lightning.export`."""

import sys

from byop_lightning.cli.export import main

if __name__ == "__main__":
    sys.exit(main())
