"""Joint training on all tasks so far: the upper bound."""

from sca_snn.data.task import Split
from sca_snn.methods.network_lesson import NetworkLesson
from sca_snn.methods.one_network import OneNetwork
from sca_snn.state_dict import StateDict, add_prefix, extract_prefix
from sca_snn.training.replay.episodic_buffer import EpisodicBuffer


class JointStrategy(NetworkLesson):
    """Stores every training image, or a reservoir sample if `memory` is set."""

    recordable = True

    def prepare(self) -> None:
        stored = extract_prefix("memory", self.kept)
        buffer = EpisodicBuffer(self.settings.memory, None, is_reservoir=True, entries=stored)
        self.buffer = buffer.append_task(self.batches)
        if stored:
            self.batches = self.task.on(self.select_training_split(), same_epochs=False)

    def select_training_split(self) -> Split:
        """Return the images that a task after the first trains on."""
        return self.buffer.split()

    def keep(self) -> StateDict:
        retained = self.buffer.select(self.buffer.find_retained_rows())
        return add_prefix("memory", retained.state_dict())


class Joint(OneNetwork, method="joint"):
    """Continues training on the images of all tasks so far."""

    lesson = JointStrategy
