"""Migration of history from format 1, which identified a model and stage only by "phase"."""

from collections.abc import Sequence

from deepbelief.serialization.trees import Tree

_DECAY_SUFFIX = ", cooling"
_LAYER_PREFIX = "RBM of layer "
_MODEL_IDENTIFIERS = {
    "RBM": "rbm",
    "DBM": "dbm",
    "fine-tuning": "fine_tuning",
    "up-down": "up_down",
}


def parse_phase(phase: str) -> tuple[str, str]:
    """Return the model identifier, and "lr_decay" or "main". A refit had the title of "main"."""
    title = phase.removesuffix(_DECAY_SUFFIX)
    stage = "main" if title == phase else "lr_decay"
    if title.startswith(_LAYER_PREFIX):
        return f"layer_{int(title.removeprefix(_LAYER_PREFIX))}", stage
    return _MODEL_IDENTIFIERS[title], stage


def migrate_history(records: Sequence[Tree]) -> list[Tree]:
    migrated_records = []
    validated_models = set()
    for record in records:
        model, stage = parse_phase(record["phase"])
        if "validation" in record:
            validated_models.add(model)
        elif stage == "main" and model in validated_models:
            stage = "refit"
        migrated_records.append({"model": model, "stage": stage} | record)
    return migrated_records
