import sys

from byop_lightning.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
