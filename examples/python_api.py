"""A whole study from Python. Run it in a folder with slides/, annotations/, unseen/ and cohort.csv, as the demo's."""

import wsi_npc

scale = wsi_npc.Scale(patch_size=64, mpp=1.5)  # small, so that this runs in seconds; the default is 224 px at 0.5
tiled = wsi_npc.tile("slides", "api.zarr", scale=scale, manifest="cohort.csv", annotations="annotations")
print("failed slides:", tiled.failed)

wsi_npc.split("api.zarr", "api-splits.csv", seed=1)
wsi_npc.train("api.zarr", "api-model", splits="api-splits.csv", epochs=4)
metrics = wsi_npc.evaluate("api.zarr", "api-evaluation", model="api-model", splits="api-splits.csv")
print(f"balanced accuracy: {metrics['balanced_accuracy']:.2f}")

classified = wsi_npc.classify("unseen", "api-results", model="api-model")
print("classified:", classified.done)
