"""Serialization of speech front end and bigram. The keys are part of the file format."""

from deepbelief.serialization.trees import Tree, consume_keys
from deepbelief.speech.audio import FrontEnd
from deepbelief.speech.viterbi import Bigram


def encode_front_end(front_end: FrontEnd) -> Tree:
    return {
        "features": front_end.features,
        "n_mels": front_end.n_mels,
        "sample_rate": front_end.sample_rate,
        "normalize_loudness": front_end.normalize_loudness,
    }


def decode_front_end(tree: Tree) -> FrontEnd:
    with consume_keys(tree) as node:
        return FrontEnd(
            node.pop("features"),
            node.pop("n_mels"),
            node.pop("sample_rate"),
            node.pop("normalize_loudness"),
        )


def encode_bigram(bigram: Bigram) -> Tree:
    return {"pair_counts": bigram.pair_counts, "frame_counts": bigram.frame_counts}


def decode_bigram(tree: Tree) -> Bigram:
    with consume_keys(tree) as node:
        return Bigram(node.pop("pair_counts"), node.pop("frame_counts"))
