"""Running a model: OpenVINO on a CPU, PyTorch on a GPU, and the check on reduced precision."""
