"""Synthetic speech, in which each phone is a mixture of tones around one frequency."""

import numpy as np
import soundfile

SAMPLE_RATE = 16_000
PHONE_FREQUENCIES = {"a": 400, "e": 1000, "i": 2200}
DEFAULT_LEXICON = {"ae": "ae", "ai": "ai", "i": "i"}


def synthesize_phones(phones, rng):
    """Return the samples, and the end time of each phone in seconds."""
    end_times = np.cumsum(rng.uniform(0.08, 0.16, len(phones)))
    times = np.arange(int(end_times[-1] * SAMPLE_RATE)) / SAMPLE_RATE
    phone_frequencies = np.array([PHONE_FREQUENCIES[phone] for phone in phones])
    frequencies = phone_frequencies[end_times.searchsorted(times)]
    detunings = rng.uniform(0.9, 1.1, 3)
    tones = sum(np.sin(2 * np.pi * frequencies * detuning * times) for detuning in detunings)
    amplitude = rng.uniform(0.02, 0.25)
    return amplitude * (tones + 0.05 * rng.standard_normal(len(times))), end_times


def write_word_corpus(directory, n_per_word=16, seed=0, lexicon=DEFAULT_LEXICON):
    """Write WAV and FLAC recordings into one subdirectory for each word of `lexicon`."""
    rng = np.random.default_rng(seed)
    for word, phones in lexicon.items():
        (directory / word).mkdir(parents=True)
        for index in range(n_per_word):
            suffix = "flac" if index % 4 == 3 else "wav"
            samples, _ = synthesize_phones(phones, rng)
            soundfile.write(directory / word / f"{index}.{suffix}", samples, SAMPLE_RATE)


def write_sentence_corpus(directory, n_sentences=12, seed=0):
    """Write recordings with Festival label files, and return the phone sequence of each."""
    rng = np.random.default_rng(seed)
    phone_inventory = list(PHONE_FREQUENCIES)
    phone_sequences = []
    directory.mkdir()
    for index in range(n_sentences):
        # Steps of 1 or 2 modulo 3 never repeat a phone.
        phones = [
            phone_inventory[phone_index % 3] for phone_index in np.cumsum(rng.integers(1, 3, 6))
        ]
        phone_sequences.append(phones)
        samples, end_times = synthesize_phones(phones, rng)
        padded_samples = np.append(samples, np.zeros(800))
        soundfile.write(directory / f"{index:02}.wav", padded_samples, SAMPLE_RATE)
        lines = [f"{end:.4f} 125 {phone}" for end, phone in zip(end_times, phones, strict=True)]
        (directory / f"{index:02}.lab").write_text("\n".join(["#", *lines]))
    return phone_sequences
