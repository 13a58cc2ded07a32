"""`python -m relevo`."""

from relevo.cli.main import main

raise SystemExit(main())
