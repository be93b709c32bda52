import os
from pathlib import Path

import pytest
from hypothesis import settings

if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers that each start a thread for every core spend their time waiting for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets. Tests that use it skip where there is none."""
    folder = os.environ.get("PBGNET_DATA_DIR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set PBGNET_DATA_DIR to a folder with mnist/, adult/ and ads/")
    return Path(folder)


@pytest.fixture(autouse=True)
def quick(request, monkeypatch):
    """Fits are `--quick`, unless the test is marked `full_size`."""
    monkeypatch.setenv("PBGNET_QUICK", "0" if request.node.get_closest_marker("full_size") else "1")
