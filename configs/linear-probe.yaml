# A linear head on a frozen backbone, such as a pathology encoder: --set model=hf-hub:OWNER/NAME.
extends: frozen
hidden: 0
weighted_sampling: true
fit_thresholds: false
