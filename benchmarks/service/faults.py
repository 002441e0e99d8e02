"""Random faults, one after another, during batches whose output is compared with an undisturbed run's."""

import random
import time
from collections import Counter
from contextlib import closing

import click

from benchmarks.service.common import conclude, database_option, workspace
from tests.harness.faults import FAULTS, Rig, can_suffer, strike
from tests.harness.trial import ROWS, damage
from tests.harness.waiting import wait_until

MOST_FAULTS_PER_BATCH = 3
RESCUE_TARGET_S = 5


@click.command(help=__doc__)
@database_option
@click.option("--faults", default=200)
@click.option("--seed", default=0)
def main(database, faults, seed):
    chance, struck, harm, batches = random.Random(seed), Counter(), Counter(), 0
    with workspace() as (folder, model), closing(Rig(folder, model, database)) as rig:
        possible = [fault for fault in FAULTS if can_suffer(rig, fault)]
        while struck.total() < faults:
            trial = rig.begin()
            for _ in range(min(chance.randint(1, MOST_FAULTS_PER_BATCH), faults - struck.total())):
                wait_until(lambda trial=trial: trial.running_rows() or trial.has_ended(), "rows to be running")
                time.sleep(chance.uniform(0, 0.3))
                if not trial.running_rows():
                    break
                fault = chance.choice(possible)
                struck[fault.__name__] += 1
                strike(rig, fault, chance)
            harm += damage(trial.results(), rig.undisturbed)
            batches += 1
    for name, count in struck.most_common():
        print(f"{count:4} {name.replace('_', ' ')}")
    print(f"{database}: {struck.total()} faults, {batches * ROWS} rows and {batches} streams:", end=" ")
    print(", ".join(f"{harm[kind]} {kind}" for kind in ("lost", "doubled", "changed")))
    slowest_s = {cause: max(times) for cause, times in rig.rescues_s.items() if times}
    for cause, seconds in slowest_s.items():
        print(f"Slowest requeue of a {cause} worker's rows: {seconds:.2f} s")
    in_time = max(slowest_s.values(), default=0) <= RESCUE_TARGET_S
    conclude({"no harm": not harm, f"a requeue within {RESCUE_TARGET_S} s": in_time})


if __name__ == "__main__":
    main()
