"""Draws the README's picture. Run it from the project's root."""

import matplotlib.pyplot as plt
from PIL import Image
from sklearn.datasets import load_diabetes

import proxfit

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
model = proxfit.LassoCV(standardize=True).fit(X, y)

plt.switch_backend("agg")
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), dpi=100, layout="constrained")
proxfit.plot.coefficients(model, X, y, ax=left)
proxfit.plot.cv_curve(model, ax=right)
figure.canvas.draw()
picture = Image.frombuffer("RGBA", figure.canvas.get_width_height(), figure.canvas.buffer_rgba())
picture.quantize(128).save("docs/diabetes.png", optimize=True)  # a palette keeps the file small
