"""Minimal PyTorch training loops, and wrappers for RBM packages that are built on PyTorch."""

import logging
import math
from itertools import pairwise

import numpy as np
import torch
from torch import nn


def _synchronize_device(device):
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize(device)


def _iter_batches(n_rows, batch_size, n_epochs, device):
    for _ in range(n_epochs):
        yield from torch.randperm(n_rows, device=device).split(batch_size)


@torch.no_grad()
def train_rbm(X, n_hidden, batch_size, use_adam, device, n_epochs=1):
    """Run uncentered PCD-1 without autograd, with five matrix products per update."""
    data = torch.as_tensor(X, device=device)
    n_rows, n_visible = X.shape
    weights = 0.01 * torch.randn(n_visible, n_hidden, device=device)
    visible_bias = torch.zeros(n_visible, device=device)
    hidden_bias = torch.zeros(n_hidden, device=device)
    parameters = [weights, visible_bias, hidden_bias]
    optimizer = torch.optim.Adam(parameters, 1e-3, maximize=True, fused=True)
    chain_means = torch.full((batch_size, n_hidden), 0.5, device=device)
    step_size = 0.05 / batch_size
    for row_indices in _iter_batches(n_rows, batch_size, n_epochs, device):
        v = data[row_indices]
        h = torch.addmm(hidden_bias, v, weights).sigmoid_()
        chain_h = torch.rand_like(chain_means).lt_(chain_means)
        visible_means = torch.addmm(visible_bias, chain_h, weights.T).sigmoid_()
        chain_v = torch.rand_like(visible_means).lt_(visible_means)
        chain_means = torch.addmm(hidden_bias, chain_v, weights).sigmoid_()
        if use_adam:
            weights.grad = (v.T @ h).addmm_(chain_v.T, chain_means, alpha=-1)
            visible_bias.grad = (v - chain_v).sum(0)
            hidden_bias.grad = (h - chain_means).sum(0)
            optimizer.step()
        else:
            weights.addmm_(v.T, h, alpha=step_size)
            weights.addmm_(chain_v.T, chain_means, alpha=-step_size)
            visible_bias.add_((v - chain_v).sum(0), alpha=step_size)
            hidden_bias.add_((h - chain_means).sum(0), alpha=step_size)
    _synchronize_device(device)


def make_network(layer_sizes, activation_class, dropout=0.0, input_dropout=0.0):
    layers = [nn.Dropout(input_dropout)] if input_dropout > 0 else []
    for n_inputs, n_outputs in pairwise(layer_sizes[:-1]):
        layers += [nn.Linear(n_inputs, n_outputs), activation_class()]
        if dropout > 0:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers, nn.Linear(*layer_sizes[-2:]))


def train_network(network, X, y, batch_size, device, n_epochs=1, use_one_cycle=False):
    """Minimize the cross-entropy with fused Adam, and leave `network` in evaluation mode."""
    data = torch.as_tensor(X, device=device)
    labels = torch.as_tensor(y.astype(np.int64), device=device)
    optimizer = torch.optim.Adam(network.to(device).parameters(), 1e-3, fused=True)
    scheduler = None
    if use_one_cycle:
        n_steps = n_epochs * math.ceil(len(X) / batch_size)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, n_steps)
    for row_indices in _iter_batches(len(data), batch_size, n_epochs, device):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(data[row_indices]), labels[row_indices]).backward()
        optimizer.step()
        if scheduler is not None:
            scheduler.step()
    _synchronize_device(device)
    network.eval()


def train_with_learnergy(X, n_hidden, batch_size, device, n_epochs=1):
    """Call learnergy's `fit`, which runs CD-1 with SGD."""
    from learnergy.models.bernoulli import RBM

    logging.disable(logging.INFO)
    dataset = torch.utils.data.TensorDataset(torch.as_tensor(X), torch.zeros(len(X)))
    RBM(X.shape[1], n_hidden, use_gpu=device != "cpu").fit(dataset, batch_size, n_epochs)
    _synchronize_device(device)


@torch.no_grad()
def train_with_rbms(X, n_hidden, batch_size, device, n_epochs=1, n_categories=None):
    """Run the centered PCD-1 and SGD loop of `rbms`, without its logging and gauge fixing."""
    from rbms.bernoulli_bernoulli.classes import BBRBM
    from rbms.potts_bernoulli.classes import PBRBM

    data = torch.as_tensor(X, device=device)
    if n_categories is None:
        model_class = BBRBM
        visible_shape = (X.shape[1],)
    else:
        model_class = PBRBM
        visible_shape = (X.shape[1], n_categories)
    weights = 0.01 * torch.randn(*visible_shape, n_hidden)
    model = model_class(
        weights, torch.zeros(visible_shape), torch.zeros(n_hidden), device=torch.device(device)
    )
    model.init_grad()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, maximize=True)
    chains = model.init_chains(batch_size)
    for row_indices in _iter_batches(len(data), batch_size, n_epochs, device):
        optimizer.zero_grad(set_to_none=False)
        batch = model.init_chains(len(row_indices), start_v=data[row_indices])
        chains = model.sample_state(chains, 1)
        model.compute_gradient(batch, chains, centered=True)
        optimizer.step()
    _synchronize_device(device)
