"""Viterbi decoding (Viterbi 1967) of phone sequences in a hybrid network and hidden Markov model.

A network's posteriors divided by the class priors are the likelihoods, up to a constant (Bourlard
and Morgan 1994). Each phone has three left-to-right states, of which the last has a self-loop. A
bigram model gives the transitions between phones.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from deepbelief.exceptions import InputError

MAX_PHONES = 1_000
_N_STATES = 3
_LAST_STATE = _N_STATES - 1
_MIN_LAST_STATE_DURATION = 1.1  # Frames. Above 1, so that the self-loop has nonzero probability.


def collapse_repeats(labels: np.ndarray) -> np.ndarray:
    """Replace each run of equal labels with one label."""
    return labels[np.append(True, labels[1:] != labels[:-1])]


class Bigram(NamedTuple):
    """Phone transition and duration counts. Index `n_phones` denotes an utterance boundary."""

    pair_counts: np.ndarray
    """Rows of (phone, next phone, count), of shape (n_pairs, 3)."""
    frame_counts: np.ndarray
    """The frame count of each phone, of shape (n_phones,)."""

    @classmethod
    def fit(cls, utterances: Sequence[np.ndarray], n_phones: int) -> Self:
        """Count transitions and frames in `utterances`, which have one phone index per frame."""
        phones = np.concatenate(
            [np.append(collapse_repeats(labels), n_phones) for labels in utterances]
        )
        phone_pairs, counts = np.unique([np.roll(phones, 1), phones], axis=1, return_counts=True)
        frame_counts = np.bincount(np.concatenate(utterances), minlength=n_phones)
        return cls(np.vstack([phone_pairs, counts]).T, frame_counts)

    @property
    def log_priors(self) -> np.ndarray:
        return np.log(self.frame_counts / self.frame_counts.sum())

    def compute_log_transitions(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-probabilities of the transitions out of each phone's last state.

        The first array, of shape (n_phones + 1, n_phones + 1), is for entering another phone or the
        boundary. The second, of shape (n_phones,), is for the self-loop.
        """
        n_phones = len(self.frame_counts)
        counts = np.zeros((n_phones + 1, n_phones + 1))
        counts[self.pair_counts[:, 0], self.pair_counts[:, 1]] = self.pair_counts[:, 2]
        occurrence_counts = counts.sum(axis=1)
        # Smooth each row with one pseudo-count, distributed by the unigram probabilities.
        probabilities = counts + occurrence_counts / occurrence_counts.sum()
        np.fill_diagonal(probabilities, 0)
        last_state_durations = self.frame_counts / occurrence_counts[:n_phones] - _N_STATES + 1
        exit_probabilities = 1 / np.maximum(last_state_durations, _MIN_LAST_STATE_DURATION)
        probabilities *= (np.append(exit_probabilities, 1) / probabilities.sum(axis=1))[:, None]
        with np.errstate(divide="ignore"):
            return np.log(probabilities), np.log1p(-exit_probabilities)

    def find_best_path(self, log_likelihoods: np.ndarray, transition_weight: float) -> np.ndarray:
        """Return the phone index of each frame on the most probable path.

        `log_likelihoods` has shape (n_frames, n_phones). `transition_weight` multiplies the
        transition log-probabilities.
        """
        n_frames, n_phones = log_likelihoods.shape
        if n_phones > MAX_PHONES:
            raise InputError(
                f"Decoding supports at most {MAX_PHONES} classes; the model has {n_phones}."
            )
        if n_frames < _N_STATES:
            return np.full(n_frames, log_likelihoods.sum(axis=0).argmax())
        log_transitions, log_self_loops = self.compute_log_transitions()
        transition_scores = transition_weight * log_transitions
        self_loop_scores = transition_weight * log_self_loops

        path_scores = np.full((_N_STATES, n_phones), -np.inf)
        path_scores[0] = transition_scores[n_phones, :n_phones] + log_likelihoods[0]
        previous_phones = np.zeros((n_frames, n_phones), np.int16)
        is_self_loop = np.zeros((n_frames, n_phones), bool)
        for frame in range(1, n_frames):
            entry_scores = path_scores[-1][:, None] + transition_scores[:n_phones, :n_phones]
            loop_scores = path_scores[-1] + self_loop_scores
            previous_phones[frame] = entry_scores.argmax(axis=0)
            is_self_loop[frame] = loop_scores > path_scores[-2]
            last_state_scores = np.maximum(loop_scores, path_scores[-2])
            path_scores = np.vstack([entry_scores.max(axis=0), path_scores[:-2], last_state_scores])
            path_scores += log_likelihoods[frame]

        last_phone = np.argmax(path_scores[-1] + transition_scores[:n_phones, n_phones])
        return _backtrack_path(int(last_phone), previous_phones, is_self_loop)


def _backtrack_path(
    last_phone: int, previous_phones: np.ndarray, is_self_loop: np.ndarray
) -> np.ndarray:
    path = np.empty(len(previous_phones), np.intp)
    phone = last_phone
    state = _LAST_STATE
    for frame in reversed(range(len(path))):
        path[frame] = phone
        if state == 0:
            phone = previous_phones[frame, phone]
            state = _LAST_STATE
        elif state != _LAST_STATE or not is_self_loop[frame, phone]:
            state -= 1
    return path


def compute_edit_distance(
    source: Sequence[object] | np.ndarray, target: Sequence[object] | np.ndarray
) -> int:
    """Return the minimum number of insertions, deletions and substitutions (Levenshtein 1966)."""
    target_symbols = np.asarray(target)
    prefix_lengths = np.arange(len(target) + 1)
    distances = prefix_lengths
    for symbol in source:
        deletion_costs = distances + 1
        substitution_costs = distances[:-1] + (target_symbols != symbol)
        distances = np.append(deletion_costs[0], np.minimum(deletion_costs[1:], substitution_costs))
        # Insertions: distances[j] = min over k <= j of distances[k] + (j - k).
        distances = np.minimum.accumulate(distances - prefix_lengths) + prefix_lengths
    return int(distances[-1])
