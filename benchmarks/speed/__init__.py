"""robfed's speed and memory beside Flower, ByzFL and bare gRPC. Run it with `make bench`."""
