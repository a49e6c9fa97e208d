"""The chaos run. Exits with 1 if the promise was broken, and then keeps its folder."""

import argparse
import random
import shutil
import sys
import tempfile
import textwrap
import time
from collections import Counter
from pathlib import Path

import uvloop

from sendonce.service import tune_process
from tests.chaos import faults
from tests.chaos.rig import PROCESSES, RETRIES
from tests.chaos.run import run


def main():
    parser = argparse.ArgumentParser("make chaos", description=__doc__)
    parser.add_argument("--facts", type=int, default=100_000, help="each is an email and a push")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--providers", choices=("mailgun", "resend", "mailgun,smtp"), default="mailgun"
    )
    parser.add_argument("--gap", type=float, default=1.5, help="seconds between faults")
    parser.add_argument(
        "--sabotage", action="store_true", help="put expired leases straight back in the queue"
    )
    options = parser.parse_args()

    tune_process()
    providers = options.providers.split(",")
    drawn = faults.draw(options.faults, providers, random.Random(options.seed))
    print(
        f"{options.facts:,} facts, {len(drawn)} faults, seed {options.seed}, "
        f"{' then '.join(providers)}, {PROCESSES} processes, {RETRIES} retries"
        + ", SABOTAGED"
        * options.sabotage
    )
    kinds = [f"{count} x {name}" for name, count in Counter(drawn).most_common()]
    # No-break spaces keep each kind on one line.
    print(textwrap.fill(", ".join(kind.replace(" ", "\xa0") for kind in kinds), 100), flush=True)
    folder, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    report = uvloop.run(
        run(
            folder,
            count=options.facts,
            faults=drawn,
            providers=providers,
            seed=options.seed,
            gap=options.gap,
            sabotage=options.sabotage,
        )
    )

    taken = ", ".join(f"{name} {count:,}" for name, count in report.taken.items())
    print(f"\nTaken by {taken}. Calls that met a fault: {report.spoiled_calls:,}.")
    for name, count in report.wrong.items():
        print(f"{count:>9,}  {name}")
    if "smtp" in providers:
        print(
            f"{report.smtp_doubts:>9,}  SMTP doubts left for an operator, "
            f"of which {report.smtp_doubts_that_never_arrived:,} never arrived"
        )
    print(*report.errors[:3], sep="\n")
    took = f"{time.monotonic() - began:.0f} s"
    if not report.passed:
        sys.exit(f"FAILED in {took}. The logs and the database are in {folder}")
    shutil.rmtree(folder)
    print(f"PASSED in {took}.")


main()
