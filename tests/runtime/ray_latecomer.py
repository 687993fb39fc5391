"""A real Ray cluster that has no worker when the tasks come. Then a node joins, with four cores and two pretended GPUs.

Run it within `ALONE`. It prints the process and the GPU of each task, and the number of workers before and after.
"""

import json
import os
import sys
import time
from pathlib import Path

from pstn.runtime.season.cluster import ray_workers
from tests.runtime.ray_cluster import ADDRESS, head, join


def meet(folder):
    """End only once four workers have each had a task."""
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 4:
        time.sleep(0.1)
    return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")


def main(folder):
    with head(cpus=0), ray_workers(ADDRESS, "auto") as workers:
        before = workers.count
        futures = [workers.submit(meet, folder) for _ in range(12)]
        join(cpus=4, gpus=2)
        places = [future.result(timeout=240) for future in futures]
        print(json.dumps({"places": places, "counts": [before, workers.count]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
