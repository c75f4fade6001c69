"""Which generated programs the tests run."""

import os


def seeds(usual):
    """``NUMLIFT_TEST_SEEDS=100`` runs the first hundred in their place, and ``5:8`` runs 5 to 7."""
    chosen = os.environ.get("NUMLIFT_TEST_SEEDS")
    return range(*map(int, chosen.split(":"))) if chosen else usual
