import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder with `data/` and `parity/`. Tests that need it are skipped without it, except in CI."""
    folder = Path(os.environ.get("PHTRANS_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "parity").is_dir():
        stop = pytest.fail if os.environ.get("PHTRANS_REQUIRE_TEST_DATA") else pytest.skip
        stop(f"no test data in {folder}; set PHTRANS_TEST_DATA")
    return folder
