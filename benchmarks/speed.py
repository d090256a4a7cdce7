"""Time deepbelief and its peers on equal workloads. Each timing covers the entire public call."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from sklearn.neural_network import BernoulliRBM
from torch import nn

import deepbelief as db
from benchmarks import datasets, peers_torch
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.timing import compare_timings, measure_min_seconds, print_environment

N_HIDDEN = 500
BATCH_SIZE = 100
SGD_PARAMETERS = {"optimizer": "sgd", "momentum": 0.0, "learning_rate": 0.05}
TORCH_PACKAGES = {
    "learnergy": peers_torch.train_with_learnergy,
    "rbms": peers_torch.train_with_rbms,
}


def get_torch_device(device):
    return device.removeprefix("torch:")


def make_rbm_peers(X, batch_size, n_epochs, optimizer_name, device):
    """Return a dict from peer name to a function that trains that peer."""
    torch_device = get_torch_device(device)
    use_adam = optimizer_name == "Adam"
    peers = {
        f"PyTorch loop, {optimizer_name}": partial(
            peers_torch.train_rbm, X, N_HIDDEN, batch_size, use_adam, torch_device, n_epochs
        )
    }
    if device == "cpu":
        from benchmarks import peers_jax

        run_jax_epoch = peers_jax.make_epoch_function(X, N_HIDDEN, batch_size, use_adam)
        peers[f"JAX scan, {optimizer_name}"] = run_jax_epoch
        peer = BernoulliRBM(N_HIDDEN, batch_size=batch_size, n_iter=1, learning_rate=0.05)
        peers["scikit-learn, SGD"] = partial(peer.fit, X)
    if use_adam and batch_size == BATCH_SIZE and device != "torch:cpu":
        for package, train_peer in TORCH_PACKAGES.items():
            if find_spec(package) is not None:
                peers[f"{package}, SGD"] = partial(
                    train_peer, X, N_HIDDEN, batch_size, torch_device, n_epochs
                )
    return peers


def benchmark_rbm(data_directory, device, n_rounds):
    X = datasets.load_binarized_mnist(data_directory, "train", "valid")
    if get_torch_device(device) == "cpu":
        epochs_by_batch_size = {BATCH_SIZE: 1, 10: 1}
    else:  # One epoch on a GPU is too short to time.
        epochs_by_batch_size = {BATCH_SIZE: 5, 1000: 50}
    for batch_size, n_epochs in epochs_by_batch_size.items():
        for optimizer_name, optimizer_parameters in ("Adam", {}), ("SGD", SGD_PARAMETERS):
            rbm = db.RBM(N_HIDDEN, gibbs_steps=1, n_epochs=n_epochs, batch_size=batch_size)
            rbm.set_params(device=device, verbose=False, **optimizer_parameters)
            peers = make_rbm_peers(X, batch_size, n_epochs, optimizer_name, device)
            workload = f"PCD-1, {n_epochs} x {len(X):,} rows, batch {batch_size}, {optimizer_name}"
            compare_timings(workload, partial(rbm.fit, X), peers, n_rounds)


def benchmark_gibbs(data_directory, device, n_rounds, n_sweeps=1000):
    (weights, visible_bias, hidden_bias), X_test = datasets.load_cd25_rbm(data_directory)
    rbm = db.RBM.from_parameters(weights, visible_bias, hidden_bias, device=device)
    peer = BernoulliRBM(N_HIDDEN)
    peer.components_ = weights.T.copy()
    peer.intercept_visible_ = visible_bias
    peer.intercept_hidden_ = hidden_bias
    initial_states = X_test[:100]

    def run_single_sweeps(model):
        v = initial_states
        for _ in range(n_sweeps):
            v = model.gibbs(v)

    peers = {"scikit-learn": partial(run_single_sweeps, peer)}
    workload = f"{n_sweeps} Gibbs sweeps of {len(initial_states)} chains"
    run_all_sweeps = partial(rbm.gibbs, initial_states, n_sweeps)
    compare_timings(f"{workload}, one call", run_all_sweeps, peers, n_rounds)
    compare_timings(
        f"{workload}, one call per sweep", partial(run_single_sweeps, rbm), peers, n_rounds
    )


def benchmark_backprop(data_directory, device, n_rounds):
    images, y = datasets.load_mnist(data_directory)
    X = images.astype(np.float32) / 255
    layer_sizes = (500, 500, 2000)
    torch_device = get_torch_device(device)
    n_epochs = 1 if torch_device == "cpu" else 5

    def train_peer(dropout):
        network = peers_torch.make_network((784, *layer_sizes, 10), nn.Sigmoid, dropout, dropout)
        peers_torch.train_network(network, X, y, BATCH_SIZE, torch_device, n_epochs)

    for dropout in 0.0, 0.2:
        model = db.DBNClassifier(
            layer_sizes, pretrain_epochs=0, n_epochs=n_epochs, batch_size=BATCH_SIZE
        )
        model.set_params(dropout=dropout, input_dropout=dropout, device=device, verbose=False)
        peers = {"PyTorch, fused Adam": partial(train_peer, dropout)}
        workload = f"Backprop, {n_epochs} x {len(X):,} rows, dropout {dropout}"
        compare_timings(workload, partial(model.fit, X, y), peers, n_rounds)


def benchmark_categorical(data_directory, device, n_rounds, n_epochs=5):
    alphabet, codes = np.unique(datasets.load_ww_domain(data_directory), return_inverse=True)
    # One constant row per symbol gives every column all the categories, as in the peer's model.
    constant_rows = np.arange(len(alphabet))[:, None].repeat(codes.shape[1], axis=1)
    X = np.vstack([codes, constant_rows]).astype(np.float32)
    for n_hidden in 100, 500:
        rbm = db.RBM(n_hidden, visible="categorical", gibbs_steps=1, n_epochs=n_epochs)
        rbm.set_params(batch_size=BATCH_SIZE, device=device, verbose=False)
        train_peer = partial(
            peers_torch.train_with_rbms,
            X,
            n_hidden,
            BATCH_SIZE,
            get_torch_device(device),
            n_epochs,
            n_categories=len(alphabet),
        )
        workload = f"Potts PCD-1, WW domain, {n_hidden} hidden, {n_epochs} epochs, Adam"
        compare_timings(workload, partial(rbm.fit, X), {"rbms, SGD": train_peer}, n_rounds)


def benchmark_unit_types(data_directory, device, n_rounds):
    """Print the microseconds per 100 rows of a 784 x 500 RBM. No peer has all the unit types."""
    images, _ = datasets.load_mnist(data_directory)
    grayscale = images[:20_000] / np.float32(255)
    n_rows = len(grayscale)
    data_by_kind = {
        "bernoulli": grayscale.round(),
        "spin": 2 * grayscale.round() - 1,
        "gaussian": grayscale,
        "relu": grayscale,
        "drelu": grayscale,
        "categorical": np.random.default_rng(0).integers(16, size=(n_rows, 49), dtype=np.uint8),
    }
    hidden_kinds = ["bernoulli", "spin", "gaussian", "relu", "drelu"]
    print_header("Visible \\ hidden", *hidden_kinds)
    for visible, X in data_by_kind.items():
        timings = []
        for hidden in hidden_kinds:
            rbm = db.RBM(N_HIDDEN, visible=visible, hidden=hidden, gibbs_steps=1, n_epochs=1)
            rbm.set_params(device=device, verbose=False)
            epoch_seconds = measure_min_seconds(partial(rbm.fit, X), n_repeats=2)
            timings.append(f"{1e6 * epoch_seconds * BATCH_SIZE / n_rows:.0f}")
        print_row(visible, *timings)


BENCHMARKS = {
    "rbm": benchmark_rbm,
    "gibbs": benchmark_gibbs,
    "backprop": benchmark_backprop,
    "categorical": benchmark_categorical,
    "unit_types": benchmark_unit_types,
}


def main():
    parser = make_parser(__doc__, BENCHMARKS)
    parser.add_argument("--rounds", type=int, default=5, help="the number of timed rounds")
    arguments = parser.parse_args()
    print_environment(arguments.device)
    print_header("Workload", "Peer", "Peer seconds", "deepbelief seconds", "Speedup", "Range")
    for name in arguments.only:
        BENCHMARKS[name](arguments.data_directory, arguments.device, arguments.rounds)


if __name__ == "__main__":
    main()
