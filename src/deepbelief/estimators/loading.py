"""Reading a saved estimator."""

from typing import Any

from deepbelief.estimators._base import BaseModelEstimator
from deepbelief.estimators.autoencoder import DeepAutoencoder
from deepbelief.estimators.classifiers import DBMClassifier, DBNClassifier
from deepbelief.estimators.dbm import DBM
from deepbelief.estimators.dbn import DBN
from deepbelief.estimators.frame_classifier import FrameClassifier
from deepbelief.estimators.generative_classifier import GenerativeClassifier
from deepbelief.estimators.imputer import RBMImputer
from deepbelief.estimators.outlier_detector import RBMOutlierDetector
from deepbelief.estimators.rbm import RBM
from deepbelief.estimators.regressor import DBNRegressor
from deepbelief.estimators.utterance_classifier import UtteranceClassifier
from deepbelief.exceptions import ModelFileError
from deepbelief.serialization.container import read_tree
from deepbelief.serialization.trees import MALFORMED_TREE_ERRORS
from deepbelief.utils.atomic_write import PathLike

_ESTIMATOR_TYPES: dict[str, type[BaseModelEstimator[Any]]] = {
    "DBM": DBM,
    "DBMClassifier": DBMClassifier,
    "DBN": DBN,
    "DBNClassifier": DBNClassifier,
    "DBNRegressor": DBNRegressor,
    "DeepAutoencoder": DeepAutoencoder,
    "FrameClassifier": FrameClassifier,
    "GenerativeClassifier": GenerativeClassifier,
    "RBM": RBM,
    "RBMImputer": RBMImputer,
    "RBMOutlierDetector": RBMOutlierDetector,
    "UtteranceClassifier": UtteranceClassifier,
}


def load(path: PathLike, device: str = "cpu") -> Any:
    """Read an estimator that `save` wrote, in this or any earlier version. No code is run.

    Parameters
    ----------
    path : str or path-like
    device : str
        The device of the loaded estimator, as in `RBM`.

    Returns
    -------
    estimator

    Raises
    ------
    ModelFileError
        If the file is truncated, corrupted, not a model, or from a later version.
    """
    tree = read_tree(path)
    if "checkpoint" in tree:
        raise ModelFileError(f"{path} is a checkpoint, not a model. Resume training from it.")
    try:
        return _ESTIMATOR_TYPES[tree["estimator"]]._from_tree(tree, device)
    except MALFORMED_TREE_ERRORS as error:
        raise ModelFileError(
            f"{path} has a model that this deepbelief cannot decode: {error!r}. If a later version "
            "wrote it, upgrade."
        ) from error
