"""`python -m byop_lightning.review`."""

import sys

from byop_lightning.cli.review import main

if __name__ == "__main__":
    sys.exit(main())
