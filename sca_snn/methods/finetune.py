"""Fine-tuning: the lower bound."""

from sca_snn.methods.one_network import OneNetwork


class FineTune(OneNetwork, method="finetune"):
    """One network, with no protection against catastrophic forgetting."""
