"""One job protocol and one runner: skip, lock, isolate and publish, on this machine or a cluster."""
