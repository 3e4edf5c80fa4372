"""How many cases of benchdnn's batch files opvet can express, and how a random sample of them does on backends.

python benchmarks/benchdnn.py BATCH... [--sample 2000] [--seed 0] [--largest 2e8] [-b onnxruntime -b torch]
"""

import argparse
import random
import re
from collections import Counter

from opvet.runner.engine import Engine, Request


def gist(message):
    return re.sub(r"\d+", "N", message.partition("\n")[0])[:130]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("batches", nargs="+")
    parser.add_argument("--sample", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--largest", type=float, default=float("inf"), help="leaves costlier cases out of the sample")
    parser.add_argument("-b", dest="backends", action="append", default=[])
    arguments = parser.parse_args()
    runnable = []
    with Engine(Request(backends=arguments.backends, seed=arguments.seed, jobs=1)) as engine:
        for batch in arguments.batches:
            jobs = list(engine.plan([batch]))
            reasons = Counter(gist(job.unsupported) for job in jobs if job.unsupported)
            print(f"{batch}: {len(jobs) - reasons.total():,} of {len(jobs):,} can run", *reasons.most_common(5))
            runnable += [job for job in jobs if not job.unsupported]
        small = [job for job in runnable if job.cost <= arguments.largest]
        sample = random.Random(arguments.seed).sample(small, min(arguments.sample, len(small)))
        print(f"{len(sample):,} are drawn from the {len(small):,} that are small enough", flush=True)
        for backend in engine.backends() if arguments.backends else ():
            statuses, reasons = Counter(), Counter()
            for result in engine.results(backend, sample):
                statuses[result.status] += 1
                if result.status == "unsupported":
                    reasons[re.sub(r"\S+\+\S+", "GRAPH", gist(result.message))] += 1
                elif result.status != "pass":
                    print(f"  {result.status} {result.id} {result.tags}: {result.message[:300]}", flush=True)
            print(backend, dict(statuses), *reasons.most_common(8), sep="\n  ")


if __name__ == "__main__":
    main()
