import pytest

from verifier.repairing.request import CannotRepairError


@pytest.fixture
def without_training(monkeypatch):
    def decline(task, budget):
        raise CannotRepairError("it is switched off")

    monkeypatch.setattr("verifier.repairing.training.loop.candidates", decline)
