"""Two microphones each hear a siren and a drum. ICA gives the two sounds back."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.io import wavfile

from jaxml.models import ica

RATE = 8000
time = np.arange(2 * RATE) / RATE
siren = np.sin(2 * np.pi * 600 * time + 150 * np.sin(2 * np.pi * time))
drum = 2 * np.exp(-25 * (time % 0.25)) * np.random.default_rng(0).normal(size=len(time))
heard = np.column_stack([siren + 0.8 * drum, 0.6 * siren + drum])

fit = ica.fit(heard, key=jax.random.key(0))
found = np.asarray(ica.transform(fit, heard))
for name, sound in (("siren", siren), ("drum", drum)):
    likeness = max(abs(np.corrcoef(sound, source)[0, 1]) for source in found.T)
    print(f"The {name} comes back with a correlation of {likeness:.4f}")

figure, axes = plt.subplots(2, 2, figsize=(10, 4), sharex=True, layout="constrained")
for pair, name, sounds in zip(axes, ("microphone", "source"), (heard, found), strict=True):
    for number, (ax, sound) in enumerate(zip(pair, sounds.T, strict=True)):
        ax.plot(time, sound, linewidth=0.3)
        ax.set(title=f"{name} {number}", xlabel="seconds")
        wavfile.write(f"{name}_{number}.wav", RATE, np.float32(sound / abs(sound).max()))
figure.savefig("cocktail_party.png")
print("The picture is in cocktail_party.png, and the sounds in four .wav files.")
