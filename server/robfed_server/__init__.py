"""The coordinator: algorithms, defences, the run loop, checkpoints and the gRPC service."""
