"""Listing the utterances in files and directories, and looking up their labels."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deepbelief.exceptions import DataFormatError
from deepbelief.speech.alignments import LABEL_SUFFIXES
from deepbelief.speech.kaldi import is_kaldi_location, make_kaldi_key, read_kaldi
from deepbelief.speech.recordings import AUDIO_SUFFIXES, UNSUPPORTED_AUDIO_SUFFIXES
from deepbelief.utils.matrices import Matrix

# Unsupported formats are listed so that reading them raises an error that names the file.
_RECORDING_SUFFIXES = (*AUDIO_SUFFIXES, *UNSUPPORTED_AUDIO_SUFFIXES)

type UtteranceLabels = Path | np.ndarray
"""A file of time-aligned labels, or one label for each frame."""


class Utterance(NamedTuple):
    key: str
    content: Path | Matrix
    """The path of a recording, or a matrix of features."""
    class_name: str = ""
    """The name of the directory that denotes the class; empty for an entry of a Kaldi archive."""
    depth: int = 1
    """The number of components in the path of a recording, relative to the listed directory."""


def is_speech_location(location: str) -> bool:
    """Return whether `location` is an audio file, a directory with audio, or a Kaldi file."""
    path = Path(location)
    if path.is_dir():
        return bool(_find_files(path, _RECORDING_SUFFIXES))
    return is_kaldi_location(location) or path.suffix.lower() in _RECORDING_SUFFIXES


def iter_utterances(locations: Sequence[str]) -> Iterator[Utterance]:
    """Yield the utterances of each Kaldi file, directory or audio file in `locations`."""
    paths_by_location = {
        location: _list_recordings(Path(location))
        for location in locations
        if not is_kaldi_location(location)
    }
    keys = _assign_keys({path for paths in paths_by_location.values() for path in paths})
    for location in locations:
        if location not in paths_by_location:
            for key, features in read_kaldi(location):
                yield Utterance(key, features)
            continue
        for path in paths_by_location[location]:
            components = path.relative_to(location).parts
            class_name = components[0] if len(components) > 1 else path.absolute().parent.name
            yield Utterance(keys[path], path, class_name, max(len(components), 1))


def _list_recordings(location: Path) -> list[Path]:
    """Return the recordings under the directory `location`, or else the file `location`."""
    if not location.is_dir():
        return [location]
    paths = _find_files(location, _RECORDING_SUFFIXES)
    if not paths:
        raise DataFormatError(f"Cannot read {location}: the directory contains no audio files.")
    # A file in an unsupported format is skipped if a converted copy has the same stem.
    readable_stems = {
        path.with_suffix("") for path in paths if path.suffix.lower() in AUDIO_SUFFIXES
    }
    return [
        path
        for path in paths
        if path.suffix.lower() in AUDIO_SUFFIXES or path.with_suffix("") not in readable_stems
    ]


def _find_files(directory: Path, suffixes: Sequence[str]) -> list[Path]:
    """List files with `suffixes` recursively, skipping names that start with "." or "__"."""
    paths = []
    for parent, directory_names, filenames in directory.walk(follow_symlinks=True):
        # A symbolic link to an ancestor directory would form a cycle.
        ancestors = {path.resolve() for path in (parent, *parent.parents)}
        directory_names[:] = [
            name
            for name in directory_names
            if not _is_hidden(name) and (parent / name).resolve() not in ancestors
        ]
        paths += [parent / name for name in filenames if not _is_hidden(name)]
    return sorted(path for path in paths if path.suffix.lower() in suffixes)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__"))


def _list_candidate_keys(path: Path) -> list[str]:
    """Return the stem of `path` prefixed with 0, 1, 2, ... parent directory names."""
    components = path.absolute().with_suffix("").parts
    return [make_kaldi_key(*components[-depth:]) for depth in range(1, len(components) + 1)]


def _assign_keys(paths: set[Path]) -> dict[Path, str]:
    """Return unique keys with the fewest directory names, such as "SA1" or "FCJF0_SA1"."""
    stem_counts = Counter(path.with_suffix("") for path in paths)
    components_by_path = {}
    for path in paths:
        name = path.stem if stem_counts[path.with_suffix("")] == 1 else path.name
        components_by_path[path] = (*path.absolute().parent.parts, name)
    keys: dict[Path, str] = {}
    for depth in range(1, max(map(len, components_by_path.values()), default=0) + 1):
        keys = {
            path: make_kaldi_key(*components[-depth:])
            for path, components in components_by_path.items()
        }
        if len(set(keys.values())) == len(keys):
            break
    return keys


class _LabelSource(NamedTuple):
    name: str
    labels: UtteranceLabels
    depth: int
    """The number of components in the path of a label file, relative to the label directory."""


def find_labels(
    utterances: Sequence[Utterance], location: str | None
) -> list[UtteranceLabels | None]:
    """Return the labels of each of `utterances`, or None for an utterance without labels.

    `location` is a Kaldi archive of alignments, a directory of label files, or None to use the
    label file next to each recording. A label file matches a recording if the relative path of
    one is the end of the path of the other. If no file matches any recording, stems are compared.
    """
    if not location:
        return [_find_adjacent_label_file(utterance) for utterance in utterances]
    sources_by_key = _index_label_sources(location)
    sources = [_match_source(utterance, sources_by_key) for utterance in utterances]
    if not any(sources):
        sources = [
            _match_source(utterance._replace(depth=1), sources_by_key) for utterance in utterances
        ]
    utterance_by_source: dict[str, Utterance] = {}
    for utterance, source in zip(utterances, sources, strict=True):
        if source is None:
            continue
        first_utterance = utterance_by_source.setdefault(source.name, utterance)
        if first_utterance.key != utterance.key:
            raise DataFormatError(
                f"The labels {source.name} match both {first_utterance.key!r} and "
                f"{utterance.key!r}. Give the labels the keys or relative paths of the recordings."
            )
    return [source.labels if source else None for source in sources]


def _index_label_sources(location: str) -> dict[str, list[_LabelSource]]:
    """Return the archive entries in `location` by key, or its label files by candidate key."""
    sources_by_key = defaultdict(list)
    if Path(location).is_dir():
        for path in _find_files(Path(location), LABEL_SUFFIXES):
            source = _LabelSource(str(path), path, len(path.relative_to(location).parts))
            for key in _list_candidate_keys(path):
                sources_by_key[key].append(source)
    else:
        for key, alignment in read_kaldi(location):
            sources_by_key[key].append(_LabelSource(f"{key!r} in {location}", alignment, 1))
    return sources_by_key


def _match_source(
    utterance: Utterance, sources_by_key: dict[str, list[_LabelSource]]
) -> _LabelSource | None:
    """Return the source that shares the most trailing path components with `utterance`."""
    keys = [utterance.key]
    if isinstance(utterance.content, Path):
        keys = _list_candidate_keys(utterance.content)
    for depth in range(len(keys), 0, -1):
        sources = [
            source
            for source in sources_by_key.get(keys[depth - 1], [])
            if depth >= min(source.depth, utterance.depth)
        ]
        if len(sources) > 1:
            raise DataFormatError(
                f"The utterance {utterance.key!r} matches the labels {sources[0].name} and "
                f"{sources[1].name}. Keep one, or move each label file next to its recording."
            )
        if sources:
            return sources[0]
    return None


def _find_adjacent_label_file(utterance: Utterance) -> Path | None:
    if not isinstance(utterance.content, Path):
        return None
    for suffix in LABEL_SUFFIXES:
        for cased_suffix in (suffix, suffix.upper()):
            path = utterance.content.with_suffix(cased_suffix)
            if path.is_file():
                return path
    return None
