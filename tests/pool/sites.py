"""The configurations under test. Each costs one boot."""

import pytest

from tests.guest.pool import Site

on = pytest.mark.on
alone = pytest.mark.alone

# Without the service, the starter's update carries the verdict.
QUICK_UPDATES = """
STARTER_UPDATE_INTERVAL = 5
STARTER_INITIAL_UPDATE_INTERVAL = 5
POLLING_INTERVAL = 2
"""

_ALL = (Site("nested", execute="--no-service", config=QUICK_UPDATES),)
SITES = {site.name: site for site in _ALL}
