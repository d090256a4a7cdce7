"""Pretrain on unlabeled digits, and fine-tune a classifier on 100 labeled ones."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import deepbelief as db

X, y = load_digits(return_X_y=True)
X_labeled, X_remaining, y_labeled, y_remaining = train_test_split(
    X, y, train_size=100, stratify=y, random_state=0
)
n_unlabeled = 1200

classifier = db.DBNClassifier(random_state=0)
classifier.fit(X_labeled, y_labeled, X_unlabeled=X_remaining[:n_unlabeled])
accuracy = classifier.score(X_remaining[n_unlabeled:], y_remaining[n_unlabeled:])
print(f"Test accuracy with 100 labels: {accuracy:.1%}")
