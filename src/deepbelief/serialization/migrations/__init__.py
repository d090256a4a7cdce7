"""Migration of saved trees to `FORMAT_VERSION`. Only this package handles earlier formats."""

from deepbelief.serialization.migrations.v1_checkpoint import migrate_checkpoint
from deepbelief.serialization.migrations.v1_model import migrate_estimator
from deepbelief.serialization.trees import Tree

FORMAT_VERSION = 2


def migrate_tree(tree: Tree, version: int) -> Tree:
    if version == 1:
        return migrate_checkpoint(tree) if "checkpoint" in tree else migrate_estimator(tree)
    if version != FORMAT_VERSION:
        raise ValueError(f"unknown format version {version!r}")
    return tree
