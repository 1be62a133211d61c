"""What several tests share."""

from pathlib import Path

import condor_hooks

PACKAGE = Path(condor_hooks.__file__).parent
