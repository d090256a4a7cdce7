"""The text of `deepbelief explain`: Markdown with values computed by `deepbelief.theory`."""

import textwrap
from collections.abc import Iterable, Sequence

import numpy as np

from deepbelief import theory
from deepbelief.theory import SmallRBM

_MAX_VECTOR_LENGTH = 8
_MAX_LISTED_STATES = 16
_LINE_WIDTH = 100
_MEAN_FIELD_STEPS = 200
_STACKING_LEARNING_RATE = 0.5
_LISTED_STACKING_STEPS = (0, 1, 10, 100)


class Tutorial:
    """The six steps of the tutorial, for one RBM and its binary data rows."""

    def __init__(self, rbm: SmallRBM, data: np.ndarray) -> None:
        self._rbm = rbm
        self._p0 = rbm.distribution_of(data)
        self._visible_labels = _format_states(rbm.visible_states)
        self._hidden_labels = _format_states(rbm.hidden_states)

    def render_steps(self) -> list[str]:
        """Return one Markdown section per step."""
        return [
            self._render_model(),
            self._render_gibbs_sampling(),
            self._render_maximum_likelihood(),
            self._render_contrastive_divergence(),
            self._render_unrolling(),
            self._render_stacking(),
        ]

    def _render_model(self) -> str:
        rbm = self._rbm
        free_energies = rbm.machine.free_energy(rbm.visible_states)
        rows = list(zip(self._visible_labels, free_energies, rbm.p_visible, self._p0, strict=True))
        return _format_section(
            "1. The restricted Boltzmann machine",
            "Visible units `v` and hidden units `h` are 0 or 1, and have the energy "
            "`E(v, h) = -v.b - h.c - v W h'`. A state has probability `exp(-E) / Z`. No weight "
            "connects two units of the same layer, so the units of each layer are conditionally "
            "independent given the other layer, and `h` can be marginalized: "
            "`p(v) = exp(-F(v)) / Z`, with the free energy "
            "`F(v) = -v.b - sum_j softplus(c_j + (vW)_j)`.",
            f"This model has {len(rbm.visible_bias)} visible and {len(rbm.hidden_bias)} hidden "
            f"units, so all states can be enumerated, and `log Z = {rbm.log_partition:.6f}`. `P0` "
            "is the empirical distribution: the fraction of the data rows in each state, including "
            "duplicates.",
            _format_table(["v", "F(v)", "p(v)", "P0(v)"], rows[:_MAX_LISTED_STATES]),
        )

    def _render_gibbs_sampling(self) -> str:
        rbm = self._rbm
        transitions = rbm.visible_transition
        n_eigenvalues = min(len(self._visible_labels), len(self._hidden_labels))
        visible_spectrum = theory.spectrum(transitions)[:n_eigenvalues]
        hidden_spectrum = theory.spectrum(rbm.hidden_transition)[:n_eigenvalues]
        divergences = [
            [k, theory.divergence(rbm.after(self._p0, k), rbm.p_visible)] for k in (0, 1, 2, 3, 5)
        ]
        unit_labels = [f"v{index + 1}" for index in range(len(rbm.visible_bias))]
        fixed_point = rbm.mean_passing(self._p0 @ rbm.visible_states, _MEAN_FIELD_STEPS)
        model_mean = rbm.p_visible @ rbm.visible_states
        return _format_section(
            "2. Gibbs sampling is a Markov chain",
            "Sample `h` given `v`, and then `v` given `h`. With `A[v, h] = p(h|v)` and "
            "`B[h, v] = p(v|h)`, the visible states have the transition matrix `T = AB`:",
            _format_matrix("T", self._visible_labels, transitions),
            "The hidden states have the transition matrix `BA`:",
            _format_matrix("BA", self._hidden_labels, rbm.hidden_transition),
            f"The leading eigenvalues of `AB` are {_format_vector(visible_spectrum, 6)}, and those "
            f"of `BA` are {_format_vector(hidden_spectrum, 6)}. The eigenvector for 1 is the "
            f"stationary distribution, ({_format_vector(theory.stationary(transitions))}), which "
            "is `p(v)`. The second eigenvalue determines the rate at which `Pk = P0 T^k` converges "
            "to it:",
            _format_table(["k", "KL(Pk, p)"], divergences),
            "A Gibbs step is often written `h = vW`, `v = hW'`, as if `T` were `WW'`. That is "
            "power iteration. `WW'` has one row per unit, not per state, and its entries are not "
            "probabilities:",
            _format_matrix("WW'", unit_labels, rbm.weights @ rbm.weights.T),
            "Propagating probabilities instead of samples is not Gibbs sampling either. It "
            f"converges to ({_format_vector(fixed_point)}), whereas the model's mean is "
            f"({_format_vector(model_mean)}).",
        )

    def _render_maximum_likelihood(self) -> str:
        rbm = self._rbm
        p0 = self._p0
        gradient = rbm.gradient(p0)
        hidden_labels = [f"h{index + 1}" for index in range(len(rbm.hidden_bias))]
        rows = [
            [f"v{index + 1}", *weight_gradients, gradient.visible_bias[index]]
            for index, weight_gradients in enumerate(gradient.weights)
        ]
        rows.append(["c", *gradient.hidden_bias, ""])
        updated_log_likelihood = rbm.stepped(gradient, 0.1).log_likelihood(p0)
        return _format_section(
            "3. Maximum likelihood",
            f"The mean log-likelihood is {rbm.log_likelihood(p0):.6f} nats. Maximizing it is "
            f"equivalent to minimizing `KL(P0, p) = {theory.divergence(p0, rbm.p_visible):.6f}`. "
            "Its gradient with respect to `W` is the expectation of `v h` under `P0(v) p(h|v)` "
            "minus the expectation under the model, and similarly for the biases:",
            _format_table(["gradient", *hidden_labels, "b"], rows),
            f"A gradient step with learning rate 0.1 gives {updated_log_likelihood:.6f} nats. The "
            "data term has a closed form. The model term is a sum over all states, which is "
            "tractable only for a small model.",
        )

    def _render_contrastive_divergence(self) -> str:
        rbm = self._rbm
        gradient = rbm.gradient(self._p0)
        rows = [[k, rbm.cd_update(self._p0, k).distance(gradient)] for k in (1, 2, 3, 5, 10)]
        return _format_section(
            "4. Contrastive divergence",
            "CD-k replaces the model distribution with `Pk`: it runs `k` Gibbs steps from the "
            "data. The distance between its expected update and the gradient is:",
            _format_table(["k", "bias of CD-k"], rows),
            "Each step multiplies the bias by about the second eigenvalue of the chain, so the "
            "bias is large for a model that mixes slowly. CD does not minimize `KL(P0, Pk)`, and "
            "in general it is not the gradient of any function. Persistent CD continues its chains "
            "across updates, which approximates a large `k` if the weights change slowly.",
        )

    def _render_unrolling(self) -> str:
        rbm = self._rbm
        balance_error = theory.imbalance(rbm.visible_transition, rbm.p_visible)
        divergences = [
            [n_pairs, theory.divergence(rbm.unrolled(n_pairs), rbm.p_visible)]
            for n_pairs in (1, 2, 3, 5)
        ]
        n_hidden_states = len(self._hidden_labels)
        dependences = [
            ["uniform", rbm.explaining_away(np.full(n_hidden_states, 1 / n_hidden_states))],
            ["complementary", rbm.explaining_away(rbm.p_hidden)],
        ]
        return _format_section(
            "5. The unrolled chain is a deep network",
            "Unroll the steps of the chain into layers connected by `W'`, `W`, `W'` and so on. The "
            "visible chain satisfies detailed balance, `p(x) T(x, y) = p(y) T(y, x)`: the maximum "
            f"difference is {balance_error:.6f}. The chain is therefore reversible, and the layers "
            "can be read from the top down as a directed belief net with tied weights. With "
            "increasing depth, that net converges to the RBM for any top-layer distribution:",
            _format_table(["pairs of layers", "KL(net, p)"], divergences),
            "In a directed net, the causes of an effect become dependent when the effect is "
            "observed. This explaining away makes inference intractable. The tied layers on top of "
            "`h` give it the prior `p(h)`, which cancels the dependence exactly. Under this "
            "complementary prior the posterior is `p(h|v)`, which takes one bottom-up pass.",
            _format_table(["prior on h", "dependence in the posterior, nats"], dependences),
        )

    def _render_stacking(self) -> str:
        rbm = self._rbm
        p0 = self._p0
        aggregated_posterior = p0 @ rbm.up
        top_rbm = rbm.transposed()
        priors = {}
        for step in range(max(_LISTED_STACKING_STEPS) + 1):
            if step in _LISTED_STACKING_STEPS:
                priors[f"second RBM, step {step}"] = top_rbm.p_visible
            gradient = top_rbm.gradient(aggregated_posterior)
            top_rbm = top_rbm.stepped(gradient, _STACKING_LEARNING_RATE)
        priors["optimum of the bound, P0 A"] = aggregated_posterior
        rows = [
            [name, rbm.stack_bound(p0, prior), rbm.stack_likelihood(p0, prior)]
            for name, prior in priors.items()
        ]
        return _format_section(
            "6. Greedy stacking",
            "Freeze the first weight matrix and untie the others, so that a second RBM defines the "
            "prior on `h`. With `Q = p(h|v)` of the first RBM, the log-likelihood has the lower "
            "bound `sum_h Q(h|v) [log p(v|h) + log prior(h) - log Q(h|v)]`. If the second RBM is "
            "initialized to the transpose of the first, the model is unchanged and the bound is "
            "tight. Training it on the aggregated posterior `P0 A` increases the bound:",
            _format_table(["prior on h", "bound", "log-likelihood"], rows),
            "The final log-likelihood is therefore at least the initial one, although only the "
            "bound is guaranteed to increase at each step. Repeating this for more layers gives a "
            "deep belief net, `DBN`. Running the stack bottom up, adding a softmax layer and "
            "applying backpropagation gives a deep neural network, `DBNClassifier`. The stack is "
            "the initialization of that network, not an equivalent model.",
        )


def _format_section(title: str, *blocks: str) -> str:
    """Join `blocks` under a heading. Paragraphs are wrapped, and tables are not."""
    wrapped_blocks = [
        block
        if block.startswith("|")
        else textwrap.fill(block, _LINE_WIDTH, break_on_hyphens=False)
        for block in blocks
    ]
    return "\n\n".join([f"## {title}", *wrapped_blocks]) + "\n"


def _format_table(
    header: Sequence[str], rows: Iterable[Iterable[object]], n_decimals: int = 6
) -> str:
    def format_row(cells: Iterable[object]) -> str:
        return "| " + " | ".join(_format_cell(cell, n_decimals) for cell in cells) + " |"

    alignment_row = ["--:"] * len(header)
    return "\n".join(format_row(row) for row in (header, alignment_row, *rows))


def _format_matrix(name: str, labels: Sequence[str], matrix: np.ndarray) -> str:
    """Format the first `_MAX_VECTOR_LENGTH` rows and columns of `matrix`, with `labels`."""
    n_displayed_rows = min(len(labels), _MAX_VECTOR_LENGTH)
    rows = [[labels[index], *matrix[index, :n_displayed_rows]] for index in range(n_displayed_rows)]
    return _format_table([name, *labels[:n_displayed_rows]], rows, n_decimals=3)


def _format_vector(values: np.ndarray, n_decimals: int = 3) -> str:
    return ", ".join(_format_cell(value, n_decimals) for value in values[:_MAX_VECTOR_LENGTH])


def _format_cell(value: object, n_decimals: int) -> str:
    # The z option prints a negative value that rounds to zero without its sign.
    return f"{value:z.{n_decimals}f}" if isinstance(value, float) else str(value)


def _format_states(states: np.ndarray) -> list[str]:
    return ["".join(str(int(bit)) for bit in state) for state in states]
