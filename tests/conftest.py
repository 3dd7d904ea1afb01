import matplotlib
import matplotlib.pyplot as plt
import pytest

from causalfx import datasets

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def nhefs():
    return datasets.load("nhefs")
