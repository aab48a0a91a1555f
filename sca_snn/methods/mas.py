"""Memory aware synapses (Aljundi et al., 2018)."""

from torch import Tensor

from sca_snn.methods.one_network import OneNetwork
from sca_snn.methods.quadratic_penalty import QuadraticPenaltyStrategy


class MASStrategy(QuadraticPenaltyStrategy):
    recordable = True
    exponent = 1

    def compute_objective(self, logits: Tensor, labels: Tensor) -> Tensor:
        return logits.square().sum()


class MAS(OneNetwork, method="mas"):
    """A quadratic penalty, weighted by the gradient of the logits' squared norm."""

    lesson = MASStrategy
