"""One slide from a notebook. Run it in a folder with unseen/ and model/, as the demo's.

Each `# %%` is a cell. In Jupyter, an object at the end of a cell shows its picture.
"""

# %%
from pathlib import Path

import numpy as np

import wsi_npc

slide = wsi_npc.open_slide(next(path for path in sorted(Path("unseen").iterdir()) if path.suffix in (".mrxs", ".svs")))
print(slide, slide.bounds)
slide.thumbnail()

# %%
mask = slide.tissue_mask()
print(f"{np.asarray(mask).mean():.0%} of the scanned area is tissue")

# %% A square of 200 µm from the middle, at 1 µm/px
x, y, width, height = slide.bounds
slide.read_region(x + width / 2, y + height / 2, 200, 200, mpp=1)

# %%
patches = slide.patches(wsi_npc.Scale(patch_size=128, mpp=1))
darkest = min(patches, key=lambda patch: patch.pixels.mean())
print(patches, "and the darkest is", darkest)

# %% pandas.DataFrame(predictions.table()) has a row for each patch
predictions = slide.predict("model")
print("call:", predictions.call, predictions.probabilities.shape, list(predictions.table()))

# %% The encoder is one of your models, as here, or a name such as "resnet50"
features = slide.features("model")
print("features:", features.values.shape)
slide.close()
