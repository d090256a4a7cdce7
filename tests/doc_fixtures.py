"""Small synthetic data files with the names that the documentation uses."""

import gzip
import struct
from pathlib import Path

import kaldiio
import numpy as np

import deepbelief as db
from tests.helpers import make_binary_clusters, make_customer_table
from tests.speech.synthetic_speech import write_sentence_corpus, write_word_corpus

IDX_UINT8_TYPE_CODE = 8


def write_doc_fixtures():
    """Write all fixture files to the current directory."""
    X, y = make_binary_clusters(60, 36)
    write_tables()
    write_images(X, y)
    write_shards(X, y)
    write_alignments(X, y)
    write_recordings()
    write_kaldi_archives(X, y)


def write_tables():
    table = make_customer_table(120).drop(columns="customer_id").rename(columns={"remark": "name"})
    target_by_file_name = {
        "table.csv": "label",
        "new.csv": "label",
        "titanic.csv": "survived",
        "passengers.csv": "survived",
    }
    for file_name, target in target_by_file_name.items():
        table.rename(columns={"plan": target}).to_csv(file_name, index=False)


def write_idx_file(file_name, array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, IDX_UINT8_TYPE_CODE, array.ndim, *array.shape)
    Path(file_name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def write_images(X, y):
    for split in "train", "t10k":
        write_idx_file(f"{split}-images-idx3-ubyte.gz", 255 * X.reshape(-1, 6, 6))
        write_idx_file(f"{split}-labels-idx1-ubyte.gz", y)


def write_shards(X, y):
    Path("shards").mkdir()
    for index, shard in enumerate(np.split(np.column_stack([X, y]), 2)):
        np.save(f"shards/{index}.npy", shard)


def write_alignments(X, y):
    residue_codes = (X[:, :9] + y[:, None] + np.arange(9) % 3).astype(int)
    residues = np.array(list("ACDEFW"))[residue_codes]
    db.write_alignment("family.fasta", residues)
    db.write_alignment("mutants.fasta", residues[:5])
    Path("start.fasta").write_text(f">start\n{''.join(residues[0, :6])}???\n")


def write_recordings():
    phones_by_word = {"yes": "ae", "no": "i"}
    for seed, directory in enumerate(["words", "new-words"]):
        write_word_corpus(Path(directory), 4, seed, phones_by_word)
    write_sentence_corpus(Path("sentences"), 3)


def write_kaldi_archives(X, y):
    kaldiio.save_ark("feats.ark", {"a": X[:30, :4], "b": X[30:, :4]}, scp="feats.scp")
    kaldiio.save_ark("pdfs.ark", {"a": np.int32(y[:30]), "b": np.int32(y[30:])})
