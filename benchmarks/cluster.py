"""Measure the network traffic of one pass of a fit on a local Dask cluster.

The measurement reads the byte counter of the loopback interface, so it also includes
the traffic of any other process that uses that interface.
"""

import numpy as np
import psutil
from distributed import Client, LocalCluster
from harness import make_parser, print_header, print_row
from scipy.sparse import random_array
from synthetic_counts import N_COMPONENTS, N_TOKENS, N_UTTERANCES

from sklearn_phonotactic.decomposition._objective import Penalty, TrainingObjective
from sklearn_phonotactic.io import ShardedCounts

N_FEATURES, N_WORKERS = N_TOKENS**3, 2


def get_loopback_bytes():
    """Return the total number of bytes sent on the loopback interface."""
    counters = psutil.net_io_counters(pernic=True)
    return (counters.get("lo") or counters["lo0"]).bytes_sent


def measure_traffic(counts):
    """Return the bytes sent in one pass, excluding the distribution of the shards."""
    weights, histories = np.ones(N_UTTERANCES, "f4"), np.arange(N_FEATURES) // N_TOKENS
    matrix = counts.partitioned_matrix
    objective = TrainingObjective(matrix, weights, histories, N_COMPONENTS, map)
    factors = np.full((N_FEATURES + N_UTTERANCES, N_COMPONENTS), 0.01, "f4")
    start_bytes = get_loopback_bytes()
    objective.evaluate_factors(factors, Penalty(alpha=1))
    return get_loopback_bytes() - start_bytes


def main():
    """Print the traffic for two densities of counts."""
    print(f"T has {N_FEATURES * N_COMPONENTS * 4 / 1e6:.0f} MB, and", end=" ")
    print(f"the iVectors have {N_UTTERANCES * N_COMPONENTS * 4 / 1e6:.0f} MB.")
    print_header("Nonzero counts", "Traffic per pass")
    with (
        LocalCluster(
            n_workers=N_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, direct_to_workers=True) as client,
    ):
        for density in 0.002, 0.02:
            shape = N_UTTERANCES, N_FEATURES
            counts = random_array(shape, density=density, dtype="f4", rng=0)
            byte_count = measure_traffic(ShardedCounts(counts, client=client))
            print_row(f"{counts.nnz / 1e6:.1f} million", f"{byte_count / 1e6:.0f} MB")


if __name__ == "__main__":
    make_parser(__doc__, needs_data=False).parse_args()
    main()
