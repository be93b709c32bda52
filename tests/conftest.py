import os
from dataclasses import replace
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
def short_training(request, monkeypatch):
    """Fits run the same code with fewer trees and steps, unless the test is marked `full_size`."""
    if request.node.get_closest_marker("full_size"):
        return
    # Imported here, since torch must load after the number of threads is set.
    from pbgnet.learning.ensemble import recipe, trees
    from pbgnet.learning.loop import Length

    steps = Length.steps

    def fewer_steps(length, *arguments):
        return steps(replace(length, fewest_steps=length.fewest_steps // 5), *arguments)

    monkeypatch.setattr(Length, "steps", fewer_steps)
    monkeypatch.setattr(trees, "_EXTRA_TREES", 15)
    monkeypatch.setattr(trees, "_ROUNDS", (6, 12))
    monkeypatch.setattr(trees, "_MOST_BOOSTED_TREES", 36)
    monkeypatch.setattr(recipe, "_NETWORK", replace(recipe._NETWORK, hidden=(32, 32)))
