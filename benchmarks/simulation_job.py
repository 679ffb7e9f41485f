"""The auction job in a Simulation: reads bids as JSON Lines, and prints the winners."""

import itertools
import sys
from pathlib import Path

from auction_job import BIDS, WINNERS, Bid, flow

from ingather.testing import Simulation

with Simulation(flow) as sim, Path(sys.argv[1]).open("rb") as lines:
    while batch := list(itertools.islice(lines, 1000)):
        sim.send(BIDS, *map(Bid.model_validate_json, batch))
    print("\n".join(winner.model_dump_json() for winner in sim.take(WINNERS)))
