"""Keeps the digests that every CPU and kernel must give, in stored.txt.

python -m tests.models.digests store                       after a change that is meant to give other bits
python -m tests.models.digests write FOLDER                the models, for `check`
python -m tests.models.digests check FOLDER KERNEL [TURN]  KERNEL must be the fastest that this CPU runs

With TURN, from 0 to 2, each family is checked in one precision, and the three turns together cover all.
"""

import sys
import tempfile
from pathlib import Path

from promptmill.models.ops.choice import native_kernels
from tests.models.digests.computing import STORED, cases_in, differences, digests_of, stored_digests


def write(folder):
    from tests.models.digests.writing import write_models  # an emulated Python has no torch

    return write_models(Path(folder).resolve())


def store():
    with tempfile.TemporaryDirectory() as folder:
        found = {name: digests_of(case, native_kernels()[0]) for name, case in cases_in(write(folder)).items()}
    changed = [name for name, old in stored_digests().items() if found.get(name, old) != old]
    STORED.write_text("".join(f"{name} {digests}\n" for name, digests in found.items()))
    print(f"Stored {len(found)} cases, of which {len(changed)} have changed.")
    if changed:
        print("Unless only the tests' models or requests did, the next release needs a new ARITHMETIC_REVISION.")


def check(folder, kernel, turn=None):
    if native_kernels()[:1] != [kernel]:
        sys.exit(f"This CPU should get the kernel {kernel}, but runs {native_kernels()}.")
    cases = cases_in(Path(folder), turn)
    if faults := differences(cases, kernel):
        sys.exit("\n".join(faults))
    print(f"{kernel} gives the stored digests in {len(cases)} cases.")


match sys.argv[1:]:
    case ["store"]:
        store()
    case ["write", folder]:
        write(folder)
    case ["check", folder, kernel]:
        check(folder, kernel)
    case ["check", folder, kernel, "0" | "1" | "2" as turn]:
        check(folder, kernel, int(turn))
    case _:
        sys.exit(__doc__)
