"""Lets `pytest --nbval` pass on any machine: the saved outputs are the emulator's, with the recorded times."""

import os


def pytest_runtest_setup():
    os.environ["MUHLAB_DEVICE"] = "emulator"
    os.environ.pop("MPLBACKEND", None)  # which would leave every plot out
