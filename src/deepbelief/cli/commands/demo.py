"""`deepbelief demo`."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

import deepbelief
from deepbelief.cli import options

if TYPE_CHECKING:
    import numpy as np


_GRAY_LEVELS = " .:*#"
_IMAGE_SIZE = 8
_SAMPLE_COUNT = 4


def run_demo(random_state: options.Seed = 0, device: options.Device = "cpu") -> None:
    """Pretrain, fine-tune, save, load and test a classifier on scikit-learn's 8 x 8 digits."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    start_time = time.monotonic()
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    print(f"Handwritten digits: {len(X_train)} training images and {len(X_test)} test images.")

    print("1. Training a stack of two RBMs without labels. The first run also compiles kernels.")
    dbn = deepbelief.DBN((128, 128), random_state=random_state, device=device).fit(X_train)
    print("   Samples from the model:\n")
    samples = dbn.sample(_SAMPLE_COUNT, random_state=random_state)
    # Display the mean of p(v|h), which has lower variance than a sample.
    first_rbm = dbn.rbms_[0]
    mean_images = first_rbm.inverse_transform(first_rbm.transform(samples))
    print(_render_images(mean_images / X.max()))

    print("\n2. Adding a softmax layer and fine-tuning by backpropagation.")
    classifier = deepbelief.DBNClassifier(pretrained=dbn, random_state=random_state, device=device)
    classifier.fit(X_train, y_train)

    print("3. Saving the classifier, loading it and predicting.")
    with tempfile.TemporaryDirectory() as temporary_directory:
        model_path = Path(temporary_directory, "digits.safetensors")
        classifier.save(model_path)
        accuracy = deepbelief.load(model_path).score(X_test, y_test)
    print(f"\nTest accuracy: {accuracy:.1%}, in {time.monotonic() - start_time:.0f} s.")
    print("To train on a file: deepbelief train DATA --target COLUMN -o model.safetensors")


def _render_images(images: np.ndarray) -> str:
    """Render flattened images with values in [0, 1] as text, concatenated horizontally."""
    images = images.reshape(-1, _IMAGE_SIZE, _IMAGE_SIZE)
    gray_levels = (images * (len(_GRAY_LEVELS) - 1)).round().astype(int)
    lines = []
    for row_index in range(_IMAGE_SIZE):
        # Two characters per pixel give an aspect ratio of approximately 1.
        row_segments = [
            "".join(2 * _GRAY_LEVELS[gray_level] for gray_level in image[row_index])
            for image in gray_levels
        ]
        lines.append("  " + "  ".join(row_segments))
    return "\n".join(lines)
