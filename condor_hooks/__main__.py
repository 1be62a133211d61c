import sys

from condor_hooks.cli.entry import main

sys.exit(main())
