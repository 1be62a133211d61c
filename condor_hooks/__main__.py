import sys

from condor_hooks.cli.main import main

sys.exit(main())
