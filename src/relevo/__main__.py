"""`python -m relevo`."""

import sys

# Python put the current folder first. A file that an agent writes there would replace a library that is imported later.
if not sys.flags.safe_path:
    del sys.path[0]

from relevo.cli.main import main

raise SystemExit(main())
