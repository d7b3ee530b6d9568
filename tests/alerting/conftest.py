import pytest

from tests.alerting.logs import train_model


@pytest.fixture
def model():
    return train_model()
