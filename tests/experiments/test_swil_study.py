import pytest
from helpers import make_patterns

import sca_snn


def test_a_stream_that_repeats_a_class_name_is_rejected():
    names = ["cat", "dog"], ["dog", "owl"]
    stream = [sca_snn.load_task(make_patterns() | {"classes": classes}) for classes in names]
    learner = sca_snn.SWIL(network="linear", neuron="relu", epochs=1)
    learner.learn(stream[0])
    with pytest.raises(sca_snn.InputError, match="occurs in two tasks"):
        sca_snn.study_interleaving(learner, stream)
