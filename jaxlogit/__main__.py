"""`python -m jaxlogit`."""

import sys

from jaxlogit.cli import main

sys.exit(main())
