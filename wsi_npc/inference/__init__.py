"""Running a model, and turning patch predictions into a slide call."""
