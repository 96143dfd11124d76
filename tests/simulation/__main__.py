"""`make soak`: run many seeds, and show each failure."""

import argparse
import sys
import time
import traceback

from tests.simulation.grid import linked_sites
from tests.simulation.pair.scenario import two_heads
from tests.simulation.scenario import one_site, run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--seeds", type=int, default=2000)
parser.add_argument("--grid", action="store_true", help="simulate linked sites")
parser.add_argument("--standby", action="store_true", help="simulate two heads")
options = parser.parse_args()
scenario = linked_sites if options.grid else two_heads if options.standby else one_site

began, failures = time.process_time(), 0
for seed in range(options.first, options.first + options.seeds):
    try:
        run(seed, scenario)
    except Exception as error:
        failures += 1
        if options.seeds == 1:
            traceback.print_exc()
        else:
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {where.name}: {error!r:.300}", flush=True)
seconds = time.process_time() - began
print(f"{options.seeds - failures} passed, {failures} failed")
replay = "make soak FIRST=SEED SEEDS=1" + " GRID=1" * options.grid + " STANDBY=1" * options.standby
print(f"in {seconds:.1f} s of CPU. Replay one with: {replay}")
sys.exit(bool(failures))
