"""Checks the gateway against an independent model, with random configs, changes, faults and packets.

Nothing forbidden may pass, and nothing allowed may be lost without being counted. A config that was reached through
changes must behave as it does after a boot, and a refused change must change nothing. LAB_SEED repeats one scenario of
`make fuzz`.
"""

import os
import random
import time

import pytest

from tests.stack.scenario import Scenario
from tests.support.stack import mutants

STEPS = 10
SEEDS = range(3)


def seeds(usual, share):
    """Yields the seeds to run. Under `make fuzz`, it yields random ones for the fraction `share` of FUZZ_SECONDS."""
    if "LAB_SEED" in os.environ:
        yield int(os.environ["LAB_SEED"])
    elif "FUZZ_SECONDS" in os.environ:
        end = time.monotonic() + share * int(os.environ["FUZZ_SECONDS"])
        while time.monotonic() < end:
            yield random.randrange(2**32)
    else:
        yield from usual


def test_the_gateway_does_what_the_model_says():
    for seed in seeds(SEEDS, 0.7):
        print("seed", seed)
        Scenario(seed, has_vrfs=False).run(STEPS)


@pytest.mark.needs("vrf")
def test_it_does_so_with_tenants_too():
    for seed in seeds([0], 0.3):
        print("seed", seed)
        Scenario(seed, has_vrfs=True).run(STEPS if "FUZZ_SECONDS" in os.environ or "LAB_SEED" in os.environ else 2)


@pytest.mark.slow
@pytest.mark.parametrize("fault", mutants.MUTANTS)
def test_the_usual_seeds_find_a_fault_whose_fix_is_taken_out(fault):
    def run_them():
        for seed in SEEDS:
            Scenario(seed, has_vrfs=False).run(
                STEPS, lambda gateway: (gateway.directory / mutants.FILE).write_text(fault)
            )

    with pytest.raises(AssertionError, match=mutants.SIGNS[fault]):
        run_them()
