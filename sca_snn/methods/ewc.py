"""Elastic weight consolidation (Kirkpatrick et al., 2017)."""

from torch import Tensor
from torch.nn import functional

from sca_snn.methods.one_network import OneNetwork
from sca_snn.methods.quadratic_penalty import QuadraticPenaltyStrategy


class EWCStrategy(QuadraticPenaltyStrategy):
    recordable = True
    exponent = 2

    def compute_objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, reduction="sum")


class EWC(OneNetwork, method="ewc"):
    """A quadratic penalty, weighted by the diagonal of the empirical Fisher information."""

    lesson = EWCStrategy
