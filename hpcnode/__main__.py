"""`python -m hpcnode`."""

import sys

from hpcnode.cli.main import main

sys.exit(main())
