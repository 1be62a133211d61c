"""Tests of what only a newer HTCondor does."""

import pytest

from condor_hooks.condor import versions
from tests.conftest import NEEDS_NEWER


def needs(pool, behaviour):
    if not behaviour.applies_to(pool.version):
        pytest.skip(f"{NEEDS_NEWER} ({behaviour.versions}), not {versions.name(pool.version)}")
