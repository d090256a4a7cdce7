"""The exact posterior p(label | x) of an RBM whose last visible variable is a categorical label.

p(label | x) = softmax(-F(x, label)) over the labels (Larochelle and Bengio 2008).
"""

from deepbelief.engine import Array
from deepbelief.models.boltzmann_machine import BoltzmannMachine


class LabelPosterior:
    """The posterior p(label | x) of `rbm`. A weight update invalidates its cached fields."""

    def __init__(self, rbm: BoltzmannMachine) -> None:
        engine = rbm.engine
        n_classes = int(rbm.visible.layout.sizes[-1])
        self.rbm = rbm
        self.first_label_unit = rbm.visible.size - n_classes
        """The index of the label's first visible unit."""
        self.states = engine.zeros((n_classes, rbm.visible.size))
        """For each class, the visible state with that one-hot label and zeros elsewhere."""
        self.states[:, self.first_label_unit :] = engine.xp.eye(
            n_classes, device=self.states.device
        )
        self.fields = rbm.weights.forward(self.states)
        """Each class's contribution to the hidden field, of shape (n_classes, n_hidden)."""

    def compute_scores(self, field: Array) -> Array:
        """Return -F(x, label) up to a constant per row, given the hidden `field` of x alone."""
        hidden = self.rbm.hidden
        log_normalizers = [
            hidden.with_parameters({"bias": hidden.bias + label_field}).log_normalizer(field)
            for label_field in self.fields
        ]
        label_bias = self.rbm.visible.bias[self.first_label_unit :]
        return self.rbm.engine.xp.stack(log_normalizers, axis=1) + label_bias

    def compute_logits(self, x: Array) -> Array:
        """Return the logits, of shape (n_rows, n_classes). `x` excludes the label's units."""
        engine = self.rbm.engine
        zero_labels = engine.zeros((len(x), len(self.states)))
        field = self.rbm.weights.forward(engine.xp.concat([x, zero_labels], axis=1))
        return self.compute_scores(field)

    def compute_probabilities(self, x: Array) -> Array:
        """Return p(label | x), of shape (n_rows, n_classes). `x` excludes the label's units."""
        engine = self.rbm.engine
        return engine.xp.exp(engine.log_softmax(self.compute_logits(x)))
