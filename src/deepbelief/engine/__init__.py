"""Device-independent arrays, random numbers and linear operators."""

from deepbelief.engine.affine_transform import AffineTransform
from deepbelief.engine.base import DeviceTable, Engine, LinearOperator, TrainableOperator
from deepbelief.engine.column_statistics import ColumnStatistics
from deepbelief.engine.common_random import CommonRandomStream
from deepbelief.engine.gradients import BiasStatistics, GradientFactors, Offsets, WeightGradient
from deepbelief.engine.operators import DenseOperator
from deepbelief.engine.optimizer import Optimizer
from deepbelief.engine.process_group import ACTIVE_PROCESS_GROUP, SINGLE_PROCESS, ProcessGroup
from deepbelief.engine.random import RandomStream
from deepbelief.engine.registry import distributed, get_engine, get_numpy_engine
from deepbelief.engine.typing import Array, ArrayTree, ColumnViews

__all__ = [
    "ACTIVE_PROCESS_GROUP",
    "SINGLE_PROCESS",
    "AffineTransform",
    "Array",
    "ArrayTree",
    "BiasStatistics",
    "ColumnStatistics",
    "ColumnViews",
    "CommonRandomStream",
    "DenseOperator",
    "DeviceTable",
    "Engine",
    "GradientFactors",
    "LinearOperator",
    "Offsets",
    "Optimizer",
    "ProcessGroup",
    "RandomStream",
    "TrainableOperator",
    "WeightGradient",
    "distributed",
    "get_engine",
    "get_numpy_engine",
]
