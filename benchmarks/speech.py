"""Spoken digit and phone recognition, with default settings."""

import tarfile
import tempfile
from pathlib import Path

import numpy as np

import deepbelief as db
from benchmarks.arguments import make_parser
from benchmarks.formatting import print_header, print_row
from benchmarks.timing import measure_command, run_evaluate_command

N_TEST_REPETITIONS = 5
N_TRAINING_UTTERANCES = 250


def extract_files(archive_path, output_directory, pattern):
    with tarfile.open(archive_path) as archive:
        archive.extractall(output_directory, filter="data")
    return sorted(output_directory.glob(pattern))


def extract_digit_recordings(data_directory, output_directory):
    """Return the paths of the recordings, which are named DIGIT_SPEAKER_REPETITION.wav."""
    archive_path = data_directory / "fsdd/recordings.tar.gz"
    return extract_files(archive_path, output_directory, "recordings/*.wav")


def benchmark_digits(data_directory, temporary_directory, device):
    """Train and evaluate on the standard split, through the command line."""
    for path in extract_digit_recordings(data_directory, temporary_directory):
        digit, _, repetition = path.stem.split("_")
        split = "test" if int(repetition) < N_TEST_REPETITIONS else "train"
        class_directory = temporary_directory / split / digit
        class_directory.mkdir(parents=True, exist_ok=True)
        path.rename(class_directory / path.name)
    model_path = temporary_directory / "model"
    flags = ["--seed", 0, "--device", device, "-q", "-o", model_path]
    seconds, peak_megabytes = measure_command("train", temporary_directory / "train", *flags)
    accuracy = run_evaluate_command(model_path, temporary_directory / "test")["accuracy"]
    print(
        f"Digits, standard split: {accuracy:.1%}, trained in {seconds:.0f} s and "
        f"{peak_megabytes:.0f} MB"
    )


def benchmark_new_speakers(data_directory, temporary_directory, device):
    """Run leave-one-speaker-out cross-validation."""
    paths = np.array(extract_digit_recordings(data_directory, temporary_directory))
    digits, speakers, _ = np.array([path.stem.split("_") for path in paths]).T
    accuracies = []
    for speaker in np.unique(speakers):
        is_test = speakers == speaker
        model = db.UtteranceClassifier(random_state=0, device=device)
        model.fit(paths[~is_test], digits[~is_test])
        accuracies.append(model.score(paths[is_test], digits[is_test]))
    formatted_accuracies = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
    print(f"Digits, leave-one-speaker-out: {np.mean(accuracies):.1%} ({formatted_accuracies})")


def benchmark_phones(data_directory, temporary_directory, device):
    paths = extract_files(data_directory / "arctic/slt.tar.gz", temporary_directory, "slt/*.flac")
    label_paths = [path.with_suffix(".lab") for path in paths]
    print_header("Labeled utterances", "Initialization", "Frame accuracy", "Phone error rate")
    for n_labeled in N_TRAINING_UTTERANCES, 25:
        for is_pretrained in True, False:
            unlabeled_paths = None
            if is_pretrained and n_labeled < N_TRAINING_UTTERANCES:
                unlabeled_paths = paths[n_labeled:N_TRAINING_UTTERANCES]
            pretrain_epochs = "auto" if is_pretrained else 0
            model = db.FrameClassifier(
                pretrain_epochs=pretrain_epochs, random_state=0, device=device
            )
            model.fit(paths[:n_labeled], label_paths[:n_labeled], unlabeled_paths)
            metrics = model.evaluate(
                paths[N_TRAINING_UTTERANCES:], label_paths[N_TRAINING_UTTERANCES:]
            )
            print_row(
                n_labeled,
                f"pretrained on {N_TRAINING_UTTERANCES}" if is_pretrained else "random",
                f"{metrics['accuracy']:.1%}",
                f"{metrics['phone_error_rate']:.1%}",
            )


BENCHMARKS = {
    "digits": benchmark_digits,
    "phones": benchmark_phones,
    "new_speakers": benchmark_new_speakers,
}


def main():
    arguments = make_parser(__doc__, BENCHMARKS).parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as temporary_directory:
            BENCHMARKS[name](arguments.data_directory, Path(temporary_directory), arguments.device)


if __name__ == "__main__":
    main()
