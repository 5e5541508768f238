import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "bgmix", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("bgmix")


@pytest.fixture(scope="session")
def program():
    """Find a program that pip cannot install. Without it a test is skipped, except in CI, where it fails."""

    def find_program(name):
        path = shutil.which(name)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
        return path

    return find_program
