"""`python -m byop_lightning.add`."""

import sys

from byop_lightning.cli.add import main

if __name__ == "__main__":
    sys.exit(main())
