"""Serialization of a tree as one safetensors file. Loading executes no code.

The arrays are tensors. The metadata key "deepbelief" holds JSON with the format version, a CRC-32
checksum and the rest of the tree, whose leaves name the tensors. If that rest exceeds
`_MAX_INLINE_CONTENT_BYTES`, it is stored as a tensor of bytes instead.
"""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from deepbelief.exceptions import ModelFileError
from deepbelief.serialization.migrations import FORMAT_VERSION, migrate_tree
from deepbelief.serialization.trees import MALFORMED_TREE_ERRORS, Tree
from deepbelief.utils.atomic_write import PathLike, atomic_write

_METADATA_KEY = "deepbelief"
_CONTENT_TENSOR = "content"
_MAX_INLINE_CONTENT_BYTES = 10**7  # safetensors limits its header to 100 MB.
_HEADER_OFFSET = 8  # The header follows its length, a 64-bit integer.
_HEADER_PREFIX = b'{"__metadata__":{"deepbelief":'


def write_tree(path: PathLike, tree: Tree) -> None:
    """Replace `path` atomically with `tree`, in the current format version."""
    arrays: dict[str, np.ndarray] = {}
    content = _encode_node(tree, "model", arrays)
    header = {
        "version": FORMAT_VERSION,
        "checksum": _compute_checksum(content, arrays),
        "content": content,
    }
    encoded_content = json.dumps(content).encode()
    if len(encoded_content) > _MAX_INLINE_CONTENT_BYTES:
        arrays[_CONTENT_TENSOR] = np.frombuffer(encoded_content, np.uint8)
        header["content"] = None
    data = safetensors.numpy.save(arrays, {_METADATA_KEY: json.dumps(header)})
    with atomic_write(path) as stream:
        stream.write(data)


def read_tree(path: PathLike) -> Tree:
    """Return the tree in `path`, migrated to the current format version."""
    Path(path).open("rb").close()  # Raises the standard errors for a missing file or a directory.
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if _METADATA_KEY not in metadata:
                raise ModelFileError(f"{path} is a safetensors file, but not a deepbelief model.")
            header = json.loads(metadata[_METADATA_KEY])
            if header["version"] > FORMAT_VERSION:
                raise ModelFileError(
                    f"{path} has format version {header['version']}, and this deepbelief reads "
                    f"up to {FORMAT_VERSION}. Upgrade deepbelief."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        content = header["content"]
        if content is None:
            content = json.loads(arrays.pop(_CONTENT_TENSOR).tobytes())
        if header["checksum"] != _compute_checksum(content, arrays):
            raise ModelFileError(f"{path} is corrupt: its checksum does not match its content.")
        return migrate_tree(dict(_decode_node(content, arrays)), header["version"])
    except ModelFileError:
        raise
    except (safetensors.SafetensorError, RecursionError, *MALFORMED_TREE_ERRORS) as error:
        raise ModelFileError(
            f"{path} is not a deepbelief model, or is truncated or corrupt: {error!r}."
        ) from error


def has_container_signature(path: Path) -> bool:
    """Return whether `path` starts like a file from `write_tree`, even if it is truncated."""
    with path.open("rb") as stream:
        stream.seek(_HEADER_OFFSET)
        return stream.read(len(_HEADER_PREFIX)) == _HEADER_PREFIX


def _compute_checksum(content: object, arrays: dict[str, np.ndarray]) -> int:
    checksum = zlib.crc32(json.dumps(content).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(f"{arrays[name].dtype}{arrays[name].shape}".encode(), checksum)
        checksum = zlib.crc32(arrays[name].tobytes(), checksum)
    return checksum


def _encode_node(value: object, name: str, arrays: dict[str, np.ndarray]) -> object:
    """Return `value` as tagged JSON. Dicts become pair lists, so keys cannot collide with tags."""

    def encode_items(items: Iterable[object]) -> list[object]:
        return [_encode_node(item, f"{name}.{index}", arrays) for index, item in enumerate(items)]

    match value:
        case np.ndarray() if value.dtype.kind in "biuf":
            arrays[name] = np.ascontiguousarray(value)
            return {"tensor": name}
        case np.ndarray() if value.dtype.kind in "UO":
            return {"text" if value.dtype.kind == "U" else "objects": encode_items(value.tolist())}
        case np.generic():
            return _encode_node(value.item(), name, arrays)
        case dict():
            key_value_pairs = [
                [_encode_node(key, name, arrays), _encode_node(item, f"{name}.{key}", arrays)]
                for key, item in value.items()
            ]
            return {"dict": key_value_pairs}
        case tuple():
            return {"tuple": encode_items(value)}
        case list():
            return encode_items(value)
        case None | bool() | int() | float() | str():
            return value
    raise TypeError(
        f"Cannot save {name}: {value!r} has an unsupported type; expected numbers or text."
    )


def _decode_node(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    match node:
        case list():
            return [_decode_node(item, arrays) for item in node]
        case {"tensor": name}:
            return arrays[name]
        case {"text": items}:
            return np.array(items, str)
        case {"objects": items}:
            return np.array(_decode_node(items, arrays), object)
        case {"dict": key_value_pairs}:
            return dict(_decode_node(key_value_pairs, arrays))
        case {"tuple": items}:
            return tuple(_decode_node(items, arrays))
        case dict():
            raise ValueError(f"unknown tag {list(node)}")
    return node
