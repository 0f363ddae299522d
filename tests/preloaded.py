"""What the fork server does once, and each Jupyter kernel would spend two seconds on."""

import io

import ipykernel.debugger
import ipykernel.kernelapp  # noqa: F401
import matplotlib.pyplot as plt

from muhlab.lab.measuring import results

results.shipped()
_figure = plt.Figure()
_figure.subplots().loglog([1, 10])  # which loads the fonts and the parser of formulas
_figure.savefig(io.BytesIO())
