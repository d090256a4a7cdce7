"""Compare one single-threaded worker with several. Run with torchrun --nproc-per-node 2."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch.distributed

import deepbelief as db
from benchmarks import datasets
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.timing import measure_seconds


def run_outside_group(executor, rank, function, *arguments):
    """Call `function` in a subprocess of rank 0 while all ranks wait. Other ranks return None."""
    result = executor.submit(function, *arguments).result() if rank == 0 else None
    torch.distributed.barrier()
    return result


def fit_and_score(X_train, X_test, device):
    return db.RBM(random_state=0, device=device, verbose=False).fit(X_train).score(X_test)


def benchmark_likelihood(data_directory, device, rank, run_single_worker):
    """Compare test log-likelihoods, which are exact for the 16 columns of nltcs."""
    X_train = datasets.load_binary_benchmark(data_directory, "nltcs", "train")
    X_test = datasets.load_binary_benchmark(data_directory, "nltcs", "test")
    cpu_score = run_single_worker(fit_and_score, X_train, X_test, "cpu")
    device_score = run_single_worker(fit_and_score, X_train, X_test, device)
    group_score = fit_and_score(X_train, X_test, "cpu")
    if rank == 0:
        print(
            f"nltcs, exact: one CPU worker {cpu_score:.3f}; {device} {device_score:.3f}; "
            f"all workers {group_score:.3f}",
            flush=True,
        )


def benchmark_speed(data_directory, device, rank, run_single_worker, n_rounds=3):
    """Time one epoch on the CPU, alternating between one worker and all workers."""
    rbm = db.RBM(500, gibbs_steps=5, n_epochs=1, verbose=False)
    classifier = db.DBNClassifier((500, 500, 2000), pretrain_epochs=0, n_epochs=1, verbose=False)
    workloads = [
        ("RBM 784 x 500, 5 sweeps", rbm, [datasets.load_binarized_mnist(data_directory, "train")]),
        ("Backprop", classifier, datasets.load_mnist(data_directory)),
    ]
    if rank == 0:
        print_header("Workload", "Batch", "One worker", "All workers", "Speedup", "Range")
    for name, model, arrays in workloads:
        warm_up_arrays = [array[:2000] for array in arrays]
        run_single_worker(measure_seconds, model.fit, *warm_up_arrays)
        model.fit(*warm_up_arrays)
        for batch_size in 500, 4000:
            model.set_params(batch_size=batch_size)
            single_seconds = []
            group_seconds = []
            for _ in range(n_rounds):
                single_seconds.append(run_single_worker(measure_seconds, model.fit, *arrays))
                group_seconds.append(measure_seconds(model.fit, *arrays))
            if rank == 0:
                speedups = np.divide(single_seconds, group_seconds)
                print_row(
                    name,
                    batch_size,
                    f"{np.median(single_seconds):.2f}",
                    f"{np.median(group_seconds):.2f}",
                    f"**{np.median(speedups):.2f}x**",
                    f"{speedups.min():.2f}-{speedups.max():.2f}",
                )


BENCHMARKS = {"likelihood": benchmark_likelihood, "speed": benchmark_speed}


def main():
    arguments = make_parser(__doc__, BENCHMARKS).parse_args()
    device = "torch:cpu" if arguments.device == "cpu" else arguments.device
    # A spawned process does not inherit the process group, so it trains as a single worker.
    executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with executor, db.distributed() as process_group:
        rank = process_group.rank
        run_single_worker = partial(run_outside_group, executor, rank)
        for name in arguments.only:
            BENCHMARKS[name](arguments.data_directory, device, rank, run_single_worker)


if __name__ == "__main__":
    main()
