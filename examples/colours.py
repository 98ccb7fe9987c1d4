"""Compress a photograph to 16 colours with k-means, and see what each further colour buys."""

import jax
import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

from jaxml import experiment, plot
from jaxml.models import kmeans

photograph = load_sample_image("flower.jpg")[::2, ::2] / 255
pixels = photograph.reshape(-1, 3)
key = jax.random.key(0)

palette = kmeans.fit(pixels, k=16, key=key).params
compressed = palette.centroids[kmeans.predict(palette, pixels)].reshape(photograph.shape)
error = 255 * abs(compressed - photograph).mean()
print(f"4 bits a pixel in place of 24, with a mean error of {error:.1f} levels in 255.")

curve = experiment.elbow(kmeans, pixels, key=key, k=range(1, 17))
print(f"The elbow is at k = {curve.suggested}." if curve.suggested else "There is no elbow.")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 3.2), layout="constrained")
for ax, picture in ((left, photograph), (middle, compressed)):
    ax.imshow(picture)
    ax.set_axis_off()
plot.elbow(curve, ax=right)
figure.savefig("colours.png")
print("The pictures are in colours.png.")
